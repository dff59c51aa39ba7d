"""Making a geometry column on a DataFrame."""

from dataclasses import replace
from functools import reduce
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkgeo.api.geographies import stamped
from sparkgeo.api.signatures import checked
from sparkgeo.errors import InputError, require_choice
from sparkgeo.expr import binding, tree
from sparkgeo.geometry.crs import crs_text
from sparkgeo.geometry.encodings import GEOARROW_DEPTHS
from sparkgeo.grids.base import Grid
from sparkgeo.grids.choice import grid_of_column
from sparkgeo.planner.geometries import readable_geometry
from sparkgeo.planner.relations import vouched
from sparkgeo.schema.derived import BOX_SIDES, holds_cells
from sparkgeo.schema.geometry_type import (
    GeometryType,
    Located,
    demoted,
    find_geometry,
    list_depth,
    with_edges,
)
from sparkgeo.schema.names import Names, as_names, position_of
from sparkgeo.schema.types import quoted
from sparkgeo.sources.base import Covering, Trusted
from sparkgeo.spark.columns import require_frame
from sparkgeo.spark.session import is_connect


@checked
def with_geometry(
    df: DataFrame,
    source: Names | None,
    *,
    crs: Any = None,
    name: str = "geometry",
    layout: str | None = None,
    edges: str | None = None,
    bbox: Names | None = None,
    cells: Names | None = None,
) -> DataFrame:
    """Return `df` with a column `name` that joins take as its geometry. Runs no job.

    >>> sg.with_geometry(trips, ("pickup_longitude", "pickup_latitude"), name="pickup")

    `source` is an (x, y) pair of columns, or one column of WKB or EWKB (bytes or hex), WKT,
    GeoJSON, GeoArrow, a struct with a WKB field, or Spark's GEOMETRY or GEOGRAPHY. `layout` names
    the GeoArrow layout where nesting leaves it open. `edges` is "planar", or "spherical" for
    great circles. A column already called `name` is replaced.

    `bbox` (a struct column, or four columns) and `cells` (columns such as "h3_9") vouch that
    those columns fit the geometry, so that filters and joins may rely on them.
    """
    require_frame(df, "the first argument")
    found, geo_type = find_geometry(df.schema, source, "the DataFrame", "source=")
    if layout is not None:
        require_choice("layout", layout, GEOARROW_DEPTHS)
        if list_depth(found[0].field.dataType) != GEOARROW_DEPTHS[layout]:
            raise InputError(f"layout={layout!r} does not fit the column's type. Leave it out.")
    geo_type = replace(
        geo_type,
        crs=geo_type.crs if crs is None else crs_text(crs),
        layout=layout or geo_type.layout,
    )
    geo_type = with_edges(geo_type, edges, name)
    df = add_geometry(df, found, geo_type, name)
    grids = dict(cell_column(df.schema, each, geo_type.crs) for each in as_names("cells", cells))
    covering = None if bbox is None else covering_of(df.schema, as_names("bbox", bbox))
    df = vouched(df, {name: Trusted(covering, grids, geo_type.edges)})
    return stamped(df, [name] if edges else []) if edges or geo_type.spherical else df


def covering_of(schema: T.StructType, names: list[str]) -> Covering:
    fields = [schema.fields[position_of(name, schema.names, "the DataFrame")] for name in names]
    outer: tuple[str, ...] = ()
    if len(fields) == 1 and isinstance(box := fields[0].dataType, T.StructType):
        outer = (fields[0].name,)
        fields = [f for side in BOX_SIDES for f in box.fields if f.name.lower() == side]
    if len(fields) != 4 or not all(isinstance(f.dataType, T.NumericType) for f in fields):
        raise InputError(
            f"bbox={names!r} is not a box. Name a struct of xmin, ymin, xmax and ymax, or four "
            "numeric columns in that order."
        )
    return Covering(tuple((*outer, field.name) for field in fields))


def cell_column(schema: T.StructType, name: str, crs: str | None) -> tuple[str, Grid]:
    field = schema.fields[position_of(name, schema.names, "the DataFrame")]
    grid = grid_of_column(field.name, crs)
    if grid is None or not holds_cells(field.dataType):
        raise InputError(
            f"cells={name!r} is not a column of cells. It must hold bigint, be named as sg.index "
            "names it (h3_9, qr_0_01), and for H3 the CRS must be known."
        )
    return field.name, grid


def add_geometry(
    df: DataFrame, found: list[Located], geo_type: GeometryType, name: str
) -> DataFrame:
    fields = df.schema.fields
    whole = binding.columns_of(df.columns, df.schema)
    columns = [reduce(binding.field, path, whole[at]) for at, _, path in found]
    geometry = readable_geometry(columns, [each.field.name for each in found])
    is_whole = isinstance(geometry, tree.Column)
    column = F.col(quoted(found[0].field.name)) if is_whole else F.expr(str(geometry))
    kind, kept = geometry.type, found[0].field.metadata if found[0].field.name == name else {}
    df = _with_field(
        df, column, replace(geo_type, active=True).on(T.StructField(name, kind, metadata=kept))
    )
    for field in fields:
        if field.name.lower() != name.lower() and GeometryType.of(field):
            df = _with_field(df, F.col(quoted(field.name)), demoted(field))
    return df


def _with_field(df: DataFrame, column: Column, field: T.StructField) -> DataFrame:
    df = df.withColumn(field.name, column.alias(field.name, metadata=field.metadata))
    # Spark Connect's withColumn drops the metadata.
    return df.withMetadata(field.name, field.metadata) if is_connect(df.sparkSession) else df
