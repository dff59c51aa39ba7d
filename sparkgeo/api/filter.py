"""`sg.filter`: a semi join with one geometry."""

from typing import Any

import numpy as np
import pyarrow as pa
import shapely
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkgeo.errors import InputError
from sparkgeo.execution.distances import use_distance_column
from sparkgeo.execution.trust import trust
from sparkgeo.geometry.crs import crs_of_srid, crs_text, full_turn, same_crs
from sparkgeo.geometry.layer import Layer, shapely_to_wkb
from sparkgeo.geometry.longitudes import rectangles
from sparkgeo.geometry.reader import GeometryReader
from sparkgeo.operators.join import JOIN_TYPES
from sparkgeo.plan.options import JoinOptions
from sparkgeo.plan.result_columns import left_fields, restore
from sparkgeo.plan.side import Side
from sparkgeo.planner.crs import count_misplaced, misplacement, require_comparable
from sparkgeo.planner.pruning import covering
from sparkgeo.planner.strategy import plan_join
from sparkgeo.planner.windows import meeting_any
from sparkgeo.planning.goal import Goal
from sparkgeo.sources.base import SOURCES, DriverTable, Source
from sparkgeo.stages.rows import joined_rows

# Past these, tasks that read the files and test every row are faster than Spark's own scan.
_MANY_ROWS, _LARGE_SHARE = 1_000_000, 0.15
_READER = GeometryReader("the filter's geometry")


def filtered(df: DataFrame, geometry: Any, crs: Any, options: JoinOptions) -> DataFrame:
    rows = Side(df, "left", options.left_on, options.left_crs, options.invalid, as_chips=True)
    crs = crs_text(crs) if crs else crs_of_srid(_srid(geometry)) or rows.geo_type.crs
    wkb = _as_wkb(geometry, turn := full_turn(crs))
    if turn and misplacement(*count_misplaced(Layer.of(_READER.decode(wkb)), turn)):
        raise InputError(
            "the filter's geometry is taken to be lon/lat, but it is out of range. Put the "
            "longitude first, or give its CRS with sg.filter(..., crs=)."
        )
    frame = _one_row(df.sparkSession, wkb)
    window = Side(frame, "right", "window", crs, options.invalid)
    require_comparable(rows.geo_type.crs, window.geo_type.crs)
    if isinstance(options.distance, str):
        use_distance_column(rows, window, options.distance)
    rows.use(values=rows.table.names)
    if covering(rows, of_points=True) and not _keeps_much(rows, window):
        rows.table.leave_to_spark()
    strategy = plan_join(rows, window, options, Goal(index_right=True, is_filter=True))
    result = restore(joined_rows(strategy, JOIN_TYPES["semi"]), left_fields(rows))
    if rows.geometry_column:
        trust(result, rows.table.fields[rows.geometry_column].name, rows.trusted, rows.geo_type.crs)
    return result


def _keeps_much(rows: Side, window: Side) -> bool:
    """Guess from the first rows whether Spark's comparisons would leave it much to send Python."""
    scan = rows.table.scan
    if (
        scan is None
        or scan.rows < _MANY_ROWS
        or not same_crs(rows.geo_type.crs, window.geo_type.crs)
    ):
        return False
    boxes, around = (
        Layer.of(side.columns.reader.decode(side.first_geometries())).shapes.box
        for side in (rows, window)
    )
    return bool(meeting_any(boxes, around).sum() > _LARGE_SHARE * len(boxes))


def _srid(geometry: Any) -> int:
    if isinstance(geometry, str | bytes):
        return _READER.one_srid(pa.array([geometry]))
    return int(shapely.get_srid(geometry)) if isinstance(geometry, shapely.Geometry) else 0


def _as_wkb(geometry: Any, turn: float) -> pa.Array:
    if isinstance(geometry, str | bytes):
        return _READER.to_iso_wkb(pa.array([geometry]))
    if not isinstance(geometry, shapely.Geometry):
        try:
            west, south, east, north = box = np.array(geometry, float).reshape(4)
        except (TypeError, ValueError):
            raise InputError(
                f"{str(geometry)[:60]!r} is not a geometry to filter by. Give WKT, a Shapely "
                "geometry or a box (xmin, ymin, xmax, ymax)."
            ) from None
        if not (np.isfinite(box).all() and (west <= east or turn) and south <= north):
            raise InputError(
                f"{tuple(box.tolist())} is not a box: the order is xmin, ymin, xmax, ymax, all "
                "finite. Only in lon/lat may xmin exceed xmax, for a box across the antimeridian."
            )
        [geometry] = rectangles(*np.append(box, turn)[:, None])
        if not geometry.area:
            geometry = shapely.make_valid(geometry, method="structure")
    return shapely_to_wkb(np.array([geometry]))


def _one_row(spark: SparkSession, wkb: pa.Array) -> DataFrame:
    """The planner reads the row from its source, so the frame itself never runs."""
    frame = spark.range(1).select(F.lit(None).cast(T.BinaryType()).alias("window"))
    SOURCES[frame] = Source(DriverTable(pa.table({"window": wkb})), ("window",))
    return frame
