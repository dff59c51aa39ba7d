"""A tessellation as the side of a join: its original geometries, never its chips."""

from dataclasses import replace

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkgeo.errors import InputError
from sparkgeo.grids.base import Grid
from sparkgeo.grids.choice import grid_of_column
from sparkgeo.operators.tessellate import ORIGINAL, TESSELLATION
from sparkgeo.schema.derived import without_derived
from sparkgeo.schema.geometry_type import GeometryType
from sparkgeo.schema.names import free_name
from sparkgeo.schema.types import quoted


def originals(df: DataFrame) -> tuple[DataFrame, Grid | None]:
    """Return the rows that a tessellation was made from, and its grid. Others pass unchanged."""
    geo_types = {field.name: GeometryType.of(field) for field in df.schema}
    chip = next(
        (
            name
            for name, geo_type in geo_types.items()
            if geo_type and geo_type.chips and geo_type.active
        ),
        None,
    )
    if chip is None or (geo_type := geo_types[chip]) is None:
        return df, None
    whole = ORIGINAL in df.columns
    if whole:
        rows, expected = df.selectExpr("count(*)", f"sum({ORIGINAL}.cells)").collect()[0]
        whole = rows == (expected or 0)
    if not whole:
        raise InputError(
            f"this tessellation has lost some of a geometry's cells, or its column {ORIGINAL!r}, "
            "and clipped chips would give wrong rows. Filter it only by its other columns, or "
            f"name {chip!r} as the geometry (left_on= or right_on=) to test the chips as they are."
        )
    mine = without_derived({field.name: field for field in df.schema})
    kept = [name for name in mine if name not in {*TESSELLATION.names, chip}]
    field = replace(geo_type, chips=None).on(
        T.StructField(free_name("geometry", kept), T.BinaryType())
    )
    geometry = F.col(f"{ORIGINAL}.geometry").alias(field.name, metadata=field.metadata)
    frame = df.where(F.col(ORIGINAL).isNotNull()).select(*map(quoted, kept), geometry)
    return frame, grid_of_column(geo_type.chips or "", geo_type.crs)
