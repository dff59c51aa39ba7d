"""What GDAL would pass over in KML, GPX and GML: a cut file, and unreadable coordinates."""

import re
import zipfile
from typing import Any
from xml.etree import ElementTree

from sparkgeo.errors import InputError
from sparkgeo.sources.datasets import Dataset, only_points_elsewhere

_NUMBER = r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
_ONE_NUMBER = re.compile(rf"\s*{_NUMBER}\s*", re.ASCII)
_NUMBERS = re.compile(rf"(?<!\S){_NUMBER}(?!\S)", re.ASCII)
_TUPLES = re.compile(rf"(?<!\S){_NUMBER}(?:\s*,\s*{_NUMBER}){{1,2}},?(?!\S)", re.ASCII)
_COORDINATES = {"coordinates": _TUPLES, "coord": _NUMBERS, "pos": _NUMBERS, "posList": _NUMBERS}
_GPX_POINTS = ("wpt", "rtept", "trkpt")
_INCLUDE = re.compile(rb"(?i)<\s*([^\s<>:]+:)?include\b")


def require_sound_xml(dataset: Dataset) -> None:
    for part in dataset.parts():
        if part.name.lower().endswith(".xsd") and _INCLUDE.search(part.read_bytes()):
            raise InputError(
                f"{part} includes other schemas, which sg.read does not follow. Move it away, and "
                "the columns' types will be judged from their values."
            )
    with dataset.open() as stream:
        _require_features(_checked_tags(stream, dataset), dataset)


def require_sound_kmz(dataset: Dataset) -> None:
    tags = set()
    with dataset.open() as file, zipfile.ZipFile(file) as archive:
        for name in archive.namelist():
            if name.lower().endswith(".kml") and "__MACOSX" not in name:
                with archive.open(name) as stream:
                    tags |= _checked_tags(stream, dataset)
    _require_features(tags, dataset)


def _require_features(tags: set[str], dataset: Dataset) -> None:
    if "NetworkLink" in tags and "Placemark" not in tags:
        raise only_points_elsewhere(dataset)


def _checked_tags(stream: Any, dataset: Dataset) -> set[str]:
    tags = set()
    try:
        for _, element in ElementTree.iterparse(stream):
            if (odd := _odd_coordinates(element)) is not None:
                break
            tags.add(element.tag)
            element.clear()
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise InputError(
            f"{dataset} is cut or damaged ({error}). Copy or export it again."
        ) from None
    if odd is not None:
        raise InputError(
            f"{dataset} has coordinates that cannot be read, {odd.strip()[:60]!r}. Each position "
            "needs two or three numbers, with a point as their decimal mark."
        )
    return {tag.rpartition("}")[2] for tag in tags}


def _odd_coordinates(element: ElementTree.Element) -> str | None:
    space, _, name = element.tag.rpartition("}")
    if name in _GPX_POINTS:
        values = (element.get(axis, "") for axis in ("lat", "lon"))
        return next((value for value in values if not _ONE_NUMBER.fullmatch(value)), None)
    # Old GML may name separators of its own, in attributes.
    if name in _COORDINATES and re.search("/[gk]ml|^$", space) and element.text:
        usual = all(
            element.get(key, geo_type) == geo_type for key, geo_type in (("cs", ","), ("ts", " "))
        )
        return element.text if usual and _COORDINATES[name].sub("", element.text).strip() else None
    return None
