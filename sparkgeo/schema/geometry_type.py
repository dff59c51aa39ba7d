"""Which column is the geometry, and in what CRS: kept in column metadata, or told by names."""

import re
from dataclasses import dataclass, replace
from itertools import permutations
from typing import Any, NamedTuple

from pyspark.sql import types as T

from sparkgeo.errors import InputError, MissingColumnError, require_choice
from sparkgeo.geometry.crs import (
    FIRST_PRIVATE_SRID,
    LON_LAT,
    ORIENTED,
    SPHERICAL,
    crs_of_srid,
    describe,
    edges_of,
    full_turn,
    number_of,
)
from sparkgeo.geometry.encodings import GEOARROW_DEPTHS
from sparkgeo.schema.labels import label_in
from sparkgeo.schema.names import Names, as_names, position_of

_KEY = "sparkgeo"
_GEOMETRY_NAMES = ("geometry", "geom", "the_geom", "wkb_geometry", "shape", "wkb", "wkt", "geojson")
_LONGITUDE = re.compile("longitude|long|lng|lon")


@dataclass(frozen=True)
class GeometryType:
    """`active` is the column that joins use by default. `points` is a hint for the planner.

    `chips` names the grid that clipped this column, as in "h3_9". A function's result is
    `computed`. The rings of an `oriented` spherical column have their inside on the left. `curve`
    names edges that follow the ellipsoid, as Parquet's "karney" does.
    """

    crs: str | None = None
    layout: str | None = None
    active: bool = True
    points: bool | None = None
    spherical: bool | None = None
    chips: str | None = None
    computed: bool | None = None
    oriented: bool | None = None
    curve: str | None = None

    @property
    def edges(self) -> int:
        return SPHERICAL | ORIENTED * bool(self.oriented) if self.spherical else 0

    @property
    def srid(self) -> int:
        """The number under which a function's result carries this CRS and these edges."""
        if self.edges and number_of(self.crs) >= FIRST_PRIVATE_SRID:
            raise InputError("functions take spherical edges only in a CRS with an EPSG code.")
        return number_of(self.crs or LON_LAT) + self.edges if self.edges else number_of(self.crs)

    def with_edges_of(self, srid: int) -> "GeometryType":
        edges = int(edges_of(srid))
        return replace(self, spherical=bool(edges) or None, oriented=bool(edges & ORIENTED) or None)

    @classmethod
    def of(cls, field: T.StructField) -> "GeometryType | None":
        return cls(**label_in(field.metadata, _KEY)) if _KEY in field.metadata else None

    def on(self, field: T.StructField) -> T.StructField:
        stored = {name: value for name, value in vars(self).items() if value is not None}
        return T.StructField(
            field.name, field.dataType, field.nullable, field.metadata | {_KEY: stored}
        )


def demoted(field: T.StructField) -> T.StructField:
    geo_type = GeometryType.of(field)
    return replace(geo_type, active=False, computed=None).on(field) if geo_type else field


def with_edges(geo_type: GeometryType, edges: str | None, name: str) -> GeometryType:
    """Return a column's type with the edges that the user states, once they are known to fit."""
    if edges is not None:
        require_choice("edges", edges, ("planar", "spherical"))
        spherical = edges == "spherical" or None
        geo_type = replace(
            geo_type, spherical=spherical, oriented=spherical and geo_type.oriented, curve=None
        )
    if geo_type.curve and not geo_type.points:
        raise InputError(
            f"column {name!r} has {geo_type.curve!r} edges, which follow the ellipsoid. "
            'Pass edges="spherical" to sg.read to take them as great circles, which are close.'
        )
    if geo_type.spherical and full_turn(geo_type.crs or LON_LAT) != 360:
        raise InputError(
            f"spherical edges need lon/lat in degrees, and column {name!r} is in "
            f'{describe(geo_type.crs)}. Use edges="planar".'
        )
    return replace(geo_type, crs=geo_type.crs or LON_LAT) if geo_type.spherical else geo_type


class Located(NamedTuple):
    """The column at `position`, or the field within it to which `path` leads."""

    position: int
    field: T.StructField
    path: tuple[str, ...] = ()


def find_geometry(
    schema: T.StructType, given: Names | None, owner: str, remedy: str
) -> tuple[list[Located], GeometryType]:
    """Return the geometry column, or x and y, and what is known of it."""
    names = as_names(f"the geometry of {owner}", given)
    if given is not None and len(names) not in (1, 2):
        raise InputError(f"the geometry of {owner} is one column or an (x, y) pair, not {given!r}.")
    found = [_locate(name, schema, owner) for name in names]
    found = found or [Located(at, schema[at]) for at in _only_reading(schema, owner, remedy)]
    fields = [each.field for each in found]
    return found, _describe_pair(*fields) if len(fields) == 2 else describe_column(*fields)


def _locate(name: str, schema: T.StructType, owner: str) -> Located:
    """A dot leads into a struct, unless it is part of a column's own name."""
    try:
        return Located(at := position_of(name, schema.names, owner), schema[at])
    except MissingColumnError:
        outer, _, inner = name.partition(".")
        if not inner or outer.lower() not in map(str.lower, schema.names):
            raise
    at = position_of(outer, schema.names, owner)
    if not isinstance(struct := schema[at].dataType, T.StructType):
        raise MissingColumnError(
            f"column {outer!r} of {owner} is no struct, so it has no {inner!r}."
        )
    found = _locate(inner, struct, f"column {outer!r} of {owner}")
    return Located(at, found.field, (struct.names[found.position], *found.path))


def _only_reading(schema: T.StructType, owner: str, remedy: str) -> list[int]:
    geo_types = {
        i: geo_type for i, field in enumerate(schema.fields) if (geo_type := GeometryType.of(field))
    }
    columns = [(i, field) for i, field in enumerate(schema.fields) if i not in geo_types]
    readings = [[i] for i, geo_type in geo_types.items() if geo_type.active]
    # A function's result that took the place of the geometry column.
    readings = readings or [
        [i]
        for i, geo_type in geo_types.items()
        if geo_type.computed and schema.names[i].lower() == "geometry"
    ]
    if not readings:
        pairs = [([i, j], x.name, y.name) for (i, x), (j, y) in permutations(columns, 2)]
        readings = [[i] for i in geo_types] + (
            [[i] for i, field in columns if is_spark_geometry(field.dataType)]
            or [[i] for i, field in columns if _is_named_as_geometry(field)]
            or [pair for pair, x, y in pairs if are_lon_lat(x, y)]
            or [pair for pair, x, y in pairs if (x.lower(), y.lower()) == ("x", "y")]
        )
    if len(readings) == 1:
        return readings[0]
    if readings:
        found = " or ".join("/".join(schema.names[i] for i in reading) for reading in readings)
        raise InputError(f"the geometry of {owner} could be {found}. Choose with {remedy}.")
    raise InputError(
        f"{owner} has no geometry column among {', '.join(schema.names)}. Name one with {remedy}."
    )


def _is_named_as_geometry(field: T.StructField) -> bool:
    name = field.name.lower()
    describes_a_shape = name == "shape" and isinstance(field.dataType, T.StringType)
    return name in _GEOMETRY_NAMES and _can_hold(field.dataType) and not describes_a_shape


def are_lon_lat(x: str, y: str) -> bool:
    x = x.lower()
    twins = (
        x[: m.start()] + lat + x[m.end() :]
        for m in _LONGITUDE.finditer(x)
        for lat in ("lat", "latitude")
    )
    return y.lower() in twins


def _describe_pair(x: T.StructField, y: T.StructField) -> GeometryType:
    for field in (x, y):
        if not isinstance(field.dataType, T.NumericType | T.StringType):
            raise InputError(
                f"column {field.name!r} holds {field.dataType.simpleString()}, not coordinates. "
                "Choose numeric columns for x and y."
            )
    if are_lon_lat(y.name, x.name):
        raise InputError(
            f"x={x.name!r} and y={y.name!r} are the wrong way round: "
            "x is always the longitude. Swap them."
        )
    return GeometryType(LON_LAT if are_lon_lat(x.name, y.name) else None, points=True)


def describe_column(field: T.StructField) -> GeometryType:
    kind: Any = field.dataType
    if not _can_hold(kind):
        raise InputError(
            f"column {field.name!r} holds {kind.simpleString()}, not geometry. Choose a column "
            "of WKB, WKT, GeoJSON or GeoArrow, or an (x, y) pair."
        )
    if geo_type := GeometryType.of(field):
        return geo_type
    if is_spark_geometry(kind):
        spherical = type(kind).__name__ == "GeographyType" or None
        return GeometryType(crs_of_srid(kind.srid), spherical=spherical)
    if wkb_field(kind):
        return GeometryType(crs_of_srid(int(field.metadata.get("wkid", 0))))
    return GeometryType(points=True if list_depth(kind) == 0 else None)


def _can_hold(kind: T.DataType) -> bool:
    plain = isinstance(kind, T.BinaryType | T.StringType) or is_spark_geometry(kind)
    return plain or bool(wkb_field(kind)) or list_depth(kind) in GEOARROW_DEPTHS.values()


def is_spark_geometry(kind: T.DataType) -> bool:
    return type(kind).__name__ in ("GeometryType", "GeographyType")


def wkb_field(kind: T.DataType) -> str | None:
    """Return the WKB field of a struct<WKB, XMIN, YMIN, XMAX, YMAX>."""
    fields = kind.fields if isinstance(kind, T.StructType) else []
    return next(
        (f.name for f in fields if f.name.lower() == "wkb" and f.dataType == T.BinaryType()), None
    )


def list_depth(kind: T.DataType) -> int | None:
    """Return how many lists wrap a GeoArrow coordinate, or None if the type is not GeoArrow."""
    if isinstance(kind, T.StructType):
        numeric = all(isinstance(field.dataType, T.NumericType) for field in kind)
        return 0 if numeric and [name.lower() for name in kind.names[:2]] == ["x", "y"] else None
    if not isinstance(kind, T.ArrayType):
        return None
    if isinstance(kind.elementType, T.DoubleType | T.FloatType):
        return 0
    inner = list_depth(kind.elementType)
    return None if inner is None else inner + 1
