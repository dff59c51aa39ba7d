"""What GDAL would lose of a GeoJSON file: what it cannot parse, ids and long numbers."""

import io
import json
import re
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any, NamedTuple

import pyarrow as pa

from sparkgeo.errors import InputError
from sparkgeo.sources.datasets import Dataset

_BETWEEN_DOCUMENTS = re.compile(r"[\s\x1e]*")
_EXACT_IN_A_DOUBLE = 2**53
_DEPTHS = {"point": 0, "multipoint": 1, "linestring": 1, "multilinestring": 2}
_DEPTHS |= {"polygon": 2, "multipolygon": 3}


class _Summary(NamedTuple):
    """What is kept of a JSON object, taken as a feature or a geometry."""

    has_shape: bool = False
    is_damaged: bool = False
    has_id: bool = False
    has_id_property: bool = False


class _Link(_Summary):
    """An object that would be a link, if it stood as a CRS."""


class Census(NamedTuple):
    documents: int
    features: int
    has_long_numbers: bool
    links_to_crs: bool
    shapes: int
    damaged: int
    ids: int
    id_properties: int

    def require_all_in(self, table: pa.RecordBatch, file: Dataset) -> None:
        if len(table) < self.features:
            raise InputError(
                f"{file} lists {self.features:,} features, but only {len(table):,} can be read. "
                'Each needs "type": "Feature", and several need a line each.'
            )
        read = len(table) - table["geometry"].null_count if "geometry" in table.schema.names else 0
        if lost := max(self.shapes - read, self.damaged):
            raise InputError(
                f"{file} has {lost:,} geometries that cannot be read. Each needs a GeoJSON type, "
                "and numbers as its coordinates."
            )

    def source(self, file: Dataset) -> str | bytes:
        """Return the file for GDAL, which renumbers ids and may read one line of many."""
        if self.documents < 2 and not (self.ids or self.has_long_numbers or self.links_to_crs):
            return file.address
        documents = list(_documents(file, _without_link if self.links_to_crs else None))
        if self.documents < 2:
            [whole] = documents
        else:
            loose = (f for each in documents for f in _features_of(each))
            wrapped = [f if "geometry" in f else {"type": "Feature", "geometry": f} for f in loose]
            whole = {"type": "FeatureCollection", "features": wrapped}
            # Collections that follow one another lose their own members, so they must share a CRS.
            systems = [each.get("crs") for each in documents if isinstance(each, dict)]
            if any(each != systems[0] for each in systems):
                raise InputError(f"the parts of {file} differ in their CRS. Read them separately.")
            whole |= {"crs": systems[0]} if any(systems) else {}
        features = _features_of(whole)
        for feature in features:
            self._move_id(feature)
        if self.has_long_numbers:
            _keep_digits([p for f in features if isinstance(p := f.get("properties"), dict)])
        return json.dumps(whole).encode()

    def _move_id(self, feature: dict[str, Any]) -> None:
        """Make a feature's id a property, unless features have one of that name."""
        if "id" in feature:
            identity, properties = feature.pop("id"), feature.get("properties") or {}
            if not self.id_properties and isinstance(properties, dict):
                feature["properties"] = {"id": identity, **properties}


def _features_of(document: Any) -> list[dict[str, Any]]:
    listed = document.get("features") if isinstance(document, dict) else None
    return [f for f in (listed if isinstance(listed, list) else [document]) if isinstance(f, dict)]


def _keep_digits(rows: list[dict[str, Any]]) -> None:
    """Turn into text each column whose whole numbers GDAL would round to doubles."""
    cells = [(name, value) for row in rows for name, value in row.items()]
    wholes = [(name, value) for name, value in cells if type(value) is int]
    doubles = {name for name, value in cells if type(value) is float}
    doubles |= {name for name, value in wholes if not -(2**63) <= value < 2**63}
    rounded = doubles & {name for name, value in wholes if abs(value) > _EXACT_IN_A_DOUBLE}
    for row in rows:
        row |= {name: str(row[name]) for name in rounded if type(row.get(name)) in (int, float)}


def _is_crs_link(name: str, value: Any) -> bool:
    """GDAL would fetch the address that such a CRS gives."""
    if name.lower() != "crs" or not isinstance(value, dict):
        return False
    kinds = (str(kind).lower() for key, kind in value.items() if key.lower() == "type")
    return any(kind.startswith(("link", "url")) for kind in kinds)


def _without_link(members: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in members.items() if not _is_crs_link(name, value)}


def take_census(file: Dataset) -> Census:
    longest, links = 0, False

    def each_int(text: str) -> int:
        nonlocal longest
        longest = max(longest, abs(value := int(text)))
        return value

    def each_object(members: dict[str, Any]) -> Any:
        nonlocal links
        links = links or any(
            isinstance(v, _Link) and k.lower() == "crs" for k, v in members.items()
        )
        summary = _summarise(members)
        if _is_crs_link("crs", members):
            return _Link(*summary) if isinstance(summary, _Summary) else _Link()
        return summary

    if not (documents := list(_documents(file, each_object, each_int))):
        raise InputError(f"{file} is empty.")
    features = [
        feature for each in documents for feature in (each if isinstance(each, list) else [each])
    ]
    summaries = [_Summary(), *(each for each in features if isinstance(each, _Summary))]
    totals = map(sum, zip(*summaries, strict=True))
    return Census(len(documents), len(features), longest > _EXACT_IN_A_DOUBLE, links, *totals)


def _documents(
    file: Dataset, each_object: Callable[[Any], Any] | None, each_int: Callable[[str], int] = int
) -> Iterator[Any]:
    """Yield the file's top-level objects, whether a line each or in a bare array."""
    decoder = json.JSONDecoder(object_hook=each_object, parse_int=each_int, strict=False)
    try:
        with io.TextIOWrapper(file.open(), "utf-8-sig") as stream:
            text, at = stream.read(), 0
        while (gap := _BETWEEN_DOCUMENTS.match(text, at)) and gap.end() < len(text):
            document, at = decoder.raw_decode(text, gap.end())
            yield from document if text[gap.end()] == "[" else [document]
    except (ValueError, RecursionError, OSError) as error:
        raise InputError(f"{file} cannot be read as JSON in UTF-8: {error}") from None


def _summarise(members: dict[str, Any]) -> list[Any] | _Summary:
    """Reduce a collection to its features, and any other object to a summary."""
    if isinstance(members.get("features"), list):
        return list(members["features"])
    has_shape = is_damaged = False
    if coordinates := members.get("coordinates"):
        has_shape, is_damaged = True, not _are_positions(coordinates, str(members.get("type")))
    inner = members.get("geometries") or members.get("geometry") or []
    for part in inner if isinstance(inner, list) else [inner]:
        has_shape |= not isinstance(part, _Summary) or part.has_shape
        is_damaged |= not isinstance(part, _Summary) or part.is_damaged
    properties = members.get("properties")
    has_id_property = isinstance(properties, _Summary) and properties.has_id
    return _Summary(has_shape, is_damaged, "id" in members, has_id_property)


def _are_positions(coordinates: Any, kind: str) -> bool:
    if kind.lower() not in _DEPTHS:
        return False
    level = [coordinates]
    for _ in range(_DEPTHS[kind.lower()] + 1):
        if not set(map(type, level)) <= {list}:
            return False
        positions, level = level, list(chain.from_iterable(level))
    return min(map(len, positions), default=2) >= 2 and set(map(type, level)) <= {int, float}
