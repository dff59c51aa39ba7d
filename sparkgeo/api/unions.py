"""`sg.union`: a union by name that brings each geometry column into one CRS and encoding."""

from collections.abc import Iterator
from functools import partial, reduce

import pyarrow as pa
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame
from pyspark.sql import types as T

from sparkgeo.api.geographies import stamped
from sparkgeo.api.signatures import checked
from sparkgeo.batches import Batches
from sparkgeo.errors import InputError, first_line
from sparkgeo.geometry.crs import LON_LAT, describe, is_geographic, same_crs
from sparkgeo.geometry.reader import MIXED_EDGES, GeometryReader
from sparkgeo.geometry.reprojection import move_wkb
from sparkgeo.planner.geometries import require_one_crs, with_crs, with_readable
from sparkgeo.planner.relations import relation_of
from sparkgeo.schema.derived import without_derived
from sparkgeo.schema.geometry_type import (
    GeometryType,
    Located,
    describe_column,
    find_geometry,
)
from sparkgeo.spark.columns import require_frame, restore
from sparkgeo.spark.feeds import computed
from sparkgeo.stages.pipelines import frame


@checked
def union(*frames: DataFrame, allow_missing_columns: bool = False) -> DataFrame:
    """Return the rows of all frames, matching columns by name and geometry to geometry.

    >>> sg.union(zones, trips, allow_missing_columns=True)

    Where CRSs differ, the result is in the first that is lon/lat, or else in OGC:CRS84. Stored
    boxes and cells are dropped.
    """
    if not frames:
        raise InputError("sg.union needs at least one DataFrame.")
    parts = [_Part(df, f"frame {number}") for number, df in enumerate(frames, 1)]
    for part in parts[1:]:
        part.rename_geometry(parts[0].active)
    for name in dict.fromkeys(name for part in parts for name in part.geo_types):
        _reconcile(name, [part for part in parts if name in part.geo_types])
    try:
        result = reduce(
            lambda a, b: a.unionByName(b, allow_missing_columns), (part.frame() for part in parts)
        )
        _ = result.schema  # Spark Connect analyses only on demand
    except AnalysisException as error:
        remedy = "" if allow_missing_columns else ", or pass allow_missing_columns=True"
        raise InputError(
            f"the frames' columns differ: {first_line(error)} Align them{remedy}."
        ) from None
    return stamped(result)


class _Part:
    """`geo_types` has the geometry columns by their names in the union, in lower case."""

    def __init__(self, df: DataFrame, owner: str) -> None:
        require_frame(df, owner)
        self.relation, self.owner = relation_of(df), owner
        self.fields = without_derived(self.relation.fields)
        found, geo_type = find_geometry(df.schema, None, owner, "sg.with_geometry")
        if len(found) > 1:
            raise InputError(f"{owner} has no geometry column. Make one with sg.with_geometry.")
        self.active = found[0].field.name
        self.geo_types = {
            f.name.lower(): describe_column(f) for f in df.schema if GeometryType.of(f)
        }
        self.geo_types[self.active.lower()] = geo_type
        self.readable: dict[str, str] = {}
        for name, known in self.geo_types.items():
            column = self.column(name)
            located = Located(self.relation.names.index(column), self.fields[column])
            require_one_crs(self.relation, located)
            relation, self.readable[column] = with_readable(self.relation, [located])
            self.relation, self.geo_types[name], _ = with_crs(
                relation, self.readable[column], known, GeometryReader(owner)
            )
        self._conversions: dict[str, str | None] = {}

    def column(self, name: str) -> str:
        return next(column for column, f in self.fields.items() if f.name.lower() == name)

    def rename_geometry(self, name: str) -> None:
        if all(field.name.lower() != name.lower() for field in self.fields.values()):
            column = self.column(self.active.lower())
            self.fields[column] = T.StructField(name, self.fields[column].dataType)
            self.geo_types[name.lower()] = self.geo_types.pop(self.active.lower())
        elif name.lower() != self.active.lower():
            raise InputError(
                f"the geometry of frame 1 is {name!r}, but that of {self.owner} is "
                f"{self.active!r}, and it has another column {name!r}. Rename or drop that one."
            )

    def settle(self, name: str, geo_type: GeometryType, to_wkb: bool) -> None:
        field = self.fields[self.column(name)]
        kind = T.BinaryType() if to_wkb else field.dataType
        self.fields[self.column(name)] = geo_type.on(T.StructField(field.name, kind))
        if to_wkb and not (
            field.dataType == kind and same_crs(self.geo_types[name].crs, geo_type.crs)
        ):
            self._conversions[name] = geo_type.crs

    def frame(self) -> DataFrame:
        inputs = {name: self.readable[self.column(name)] for name in self._conversions}
        rows = frame(self.relation, list(dict.fromkeys([*self.fields, *inputs.values()])))
        for name, crs in self._conversions.items():
            geo_type = self.geo_types[name]
            reader = GeometryReader(f"column {name!r} of {self.owner}", geo_type.layout)
            convert = partial(_convert, reader, geo_type.crs, crs)
            rows, wkb = computed(rows, [inputs[name]], convert, T.BinaryType())
            rows = rows.withColumn(self.column(name), wkb)
        return restore(rows, self.fields)


def _convert(
    reader: GeometryReader, source: str | None, target: str | None, batches: Batches
) -> Iterator[pa.Array]:
    for batch in batches:
        yield move_wkb(reader.to_iso_wkb(batch[0]), source, target)


def _reconcile(name: str, parts: list[_Part]) -> None:
    geo_types = [part.geo_types[name] for part in parts]
    known = [geo_type.crs for geo_type in geo_types if geo_type.crs]
    for part, geo_type in zip(parts, geo_types, strict=True):
        if known and geo_type.crs is None:
            raise InputError(
                f"the CRS of column {name!r} is unknown in {part.owner}, and {describe(known[0])} "
                "in another. State it with crs= where it is read, or with sg.with_geometry."
            )
        if geo_type.chips != geo_types[0].chips:
            raise InputError("tessellations can be united only with others on the same grid.")
    shaped = [geo_type for geo_type in geo_types if not geo_type.points] or geo_types
    crs, alike = geo_types[0].crs, all(same_crs(geo_types[0].crs, other) for other in known)
    if len({each.edges for each in shaped}) > 1 and not shaped[0].points:
        raise InputError(f"a union in column {name!r} {MIXED_EDGES}")
    if not alike:
        crs = next(filter(is_geographic, known), LON_LAT)
    forms = {
        (part.fields[part.column(name)].dataType.simpleString(), geo_type.layout)
        for part, geo_type in zip(parts, geo_types, strict=True)
    }
    to_wkb = not alike or len(forms) > 1
    points = all(geo_type.points for geo_type in geo_types) or None
    layout, first = None if to_wkb else geo_types[0].layout, parts[0]
    united = GeometryType(
        crs, layout, first.geo_types[name].active, points, chips=geo_types[0].chips
    ).with_edges_of(shaped[0].edges)
    for part in parts:
        part.settle(name, united, to_wkb)
