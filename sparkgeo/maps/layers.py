"""What a map shows: a table's rows, bins of them if they are many, or a plan's partitions."""

from typing import Any, NamedTuple

import numpy as np
import shapely
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkgeo import functions as st
from sparkgeo.errors import InputError
from sparkgeo.grids.qr import one_digit
from sparkgeo.maps.frames import optional, to_geopandas, with_marked_geometry
from sparkgeo.plan.explain import Plan
from sparkgeo.plan.profile import Profile
from sparkgeo.plan.side import Side
from sparkgeo.planner.sides import side_of
from sparkgeo.schema.names import position_of
from sparkgeo.schema.types import quoted

_BINS_ACROSS = 100


class MapLayer(NamedTuple):
    """`note` says how the rows were changed to be shown."""

    rows: Any
    column: str | None
    categorical: bool
    note: str = ""
    logarithmic: bool = False


def map_layer(source: DataFrame | Plan | Profile, column: str | None, max_rows: int) -> MapLayer:
    if isinstance(source, Plan | Profile):
        return _partitions(source if isinstance(source, Plan) else source.plan)
    df = with_marked_geometry(source)
    side = side_of(df, as_chips=True)
    if column is None and side.geo_type.chips and "is_core" in df.columns:
        df = df.withColumn("cell kind", F.when(F.col("is_core"), "core").otherwise("border"))
        df, column = df.drop("original"), "cell kind"
    field = (
        None if column is None else df.schema.fields[position_of(column, df.columns, "the table")]
    )
    numeric = field is not None and isinstance(field.dataType, T.NumericType)
    if df.limit(max_rows + 1).count() > max_rows:
        return _bins(df, side, field if numeric else None)
    rows = to_geopandas(df)
    rows = rows[~(rows.geometry.isna() | rows.geometry.is_empty)]
    if rows.empty:
        raise InputError("there is nothing to draw: no row has a geometry.")
    if field is not None and not numeric:
        rows[field.name] = rows[field.name].map(str, "ignore")
    return MapLayer(rows, field.name if field else None, not numeric)


def _bins(df: DataFrame, side: Side, field: T.StructField | None) -> MapLayer:
    geometry = F.col(quoted(side.relation.fields[side.geometry_column or ""].name))
    x, y = (
        (low(geometry) + high(geometry)) / 2
        for low, high in ((st.ST_XMin, st.ST_XMax), (st.ST_YMin, st.ST_YMax))
    )
    value = F.col(quoted(field.name)).cast("double") if field else F.lit(1.0)
    places = df.select(x.alias("x"), y.alias("y"), value.alias("value"))
    # A few strays, such as pickups at (0, 0), must not shrink the map to a dot.
    ends = (f"percentile_approx({axis}, array(0.03, 0.97), 1000)" for axis in "xy")
    total, *spans = places.selectExpr("count(*)", *ends).collect()[0]
    if spans[0] is None:
        raise InputError("there is nothing to draw: no row has a geometry.")
    middle, reach = np.mean(spans, axis=1).tolist(), float(np.ptp(spans, axis=1).max()) or 1.0
    size = one_digit(reach / _BINS_ACROSS * 1.5)
    near = (F.abs(F.col("x") - middle[0]) <= 1.5 * reach) & (
        F.abs(F.col("y") - middle[1]) <= 1.5 * reach
    )
    cells = places.where(near).groupBy(F.floor(F.col("x") / size), F.floor(F.col("y") / size))
    column, row, counts, means = np.array(
        cells.agg(F.count("*"), F.avg("value")).collect(), float
    ).T
    name = f"mean {field.name}" if field else "rows"
    squares = shapely.box(column * size, row * size, (column + 1) * size, (row + 1) * size)
    values = {"rows": counts.astype(int)} | ({name: means} if field else {})
    rows = optional("geopandas").GeoDataFrame(values, geometry=squares, crs=side.geo_type.crs)
    note = f"{total:,} rows, binned into squares of {size:g}"
    if left_out := total - int(counts.sum()):
        note += f"; {left_out:,} with no place or far away are not shown"
    return MapLayer(rows, name, False, note, logarithmic=not field)


def _partitions(plan: Plan) -> MapLayer:
    if plan.cells is None:
        raise InputError(
            'only a join routed by cell has partitions to draw. Pass strategy="partitioned".'
        )
    cells = plan.cells
    values = {
        "partition": cells.partition[cells.first_slot[:-1]],
        "salted over": np.diff(cells.first_slot),
    }
    rows = optional("geopandas").GeoDataFrame(
        values, geometry=shapely.box(*cells.boxes.T), crs=plan.plane
    )
    return MapLayer(rows, "partition", True, f"{cells.partitions} partitions, over {plan.routing}")
