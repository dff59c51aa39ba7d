"""`sg.zonal_stats` and `sg.sample`: zones and points against a raster."""

import os
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa
import shapely
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T
from pyspark.sql.pandas.types import from_arrow_type

from sparkgeo.api.result_columns import added_fields, left_fields, right_fields
from sparkgeo.api.results import with_origins
from sparkgeo.api.signatures import checked
from sparkgeo.errors import InputError, require_choice
from sparkgeo.operators.zonal import AREA, VALUE
from sparkgeo.plan.logical import JoinCondition, SpatialJoin, ZonalStats
from sparkgeo.plan.options import JoinOptions
from sparkgeo.plan.side import Side
from sparkgeo.planner.crs import require_comparable, require_lon_lat
from sparkgeo.planner.looks import first_shapes, tally
from sparkgeo.planner.relations import with_label
from sparkgeo.planner.sides import side_of
from sparkgeo.planner.strategy import plan_join
from sparkgeo.rasters.samples import CACHED_BYTES, PLACE_BITS, Sampler
from sparkgeo.rasters.tiles import Raster
from sparkgeo.rasters.zones import ZoneReader
from sparkgeo.schema.names import Names, as_names
from sparkgeo.sources.raster import open_raster, windows_of
from sparkgeo.spark.columns import restore
from sparkgeo.spark.feeds import computed
from sparkgeo.stages.pipelines import frame
from sparkgeo.stages.zonal import STATS, zonal_rows


def _beside(raster: Raster, side: Side) -> Side:
    if side.crs is None:
        raise InputError(
            f"the CRS of the {side.name} is unknown, so they cannot be "
            "placed on a raster. State it "
            "with crs= in sg.read or sg.with_geometry."
        )
    require_comparable(side.crs, raster.crs)
    if side.columns.reader.turn:
        require_lon_lat(side.columns.reader, partial(first_shapes, side), partial(tally, side))
    return side


@checked
def zonal_stats(
    zones: DataFrame,
    raster: str | os.PathLike[str],
    stats: Names = ("mean",),
    *,
    band: int = 1,
    categorical: bool = False,
    invalid: str = "repair",
    strategy: str = "auto",
    partitions: int | None = None,
) -> DataFrame:
    """Return every zone with statistics of the pixels, each weighed by the share that it covers.

    >>> sg.zonal_stats(zones, heights, ["mean", "max"])

    Args:
        raster: A GeoTIFF or COG, or a folder or glob of tiles.
        stats: Any of "count", "sum", "mean", "min", "max" and "stddev".
        categorical: Gives a row for each zone and `value` instead, with `count` and `area_m2`.

    The other options are those of `sg.join`.
    """
    options, names = JoinOptions.among(locals()), tuple(dict.fromkeys(as_names("stats", stats)))
    for name in names or [None]:
        require_choice("stats", name, STATS)
    own, opened = side_of(zones, "zones", invalid=invalid), open_raster(raster, band)
    own = _beside(opened, own)
    fields = right_fields(
        own, options, [VALUE, "count", AREA] if categorical else list(names), True, active=True
    )
    reader = ZoneReader(
        own.columns.reader.label,
        invalid=invalid,
        own=own.columns.reader,
        source=own.crs or "",
        target=opened.crs,
        extent=tuple(shapely.total_bounds(opened.outlines)),
    )
    right = replace(
        own,
        name="right",
        columns=replace(own.columns, reader=reader),
        geo_type=own.geo_type.with_edges_of(0),
    )
    left = side_of(with_label(windows_of(zones.sparkSession, opened)), "left")
    join = SpatialJoin(
        left.using(values=left.relation.names[:1]),
        right.in_crs(opened.crs).using(values=list(fields)),
        JoinCondition("intersects"),
        "right",
        options,
        index_right=True,
        gives_rows=False,
    )
    planned = plan_join(join)
    rows, added = zonal_rows(ZonalStats(join, opened, () if categorical else names), planned)
    return with_origins(restore(rows, fields, added), planned)


@checked
def sample(
    points: DataFrame,
    raster: str | os.PathLike[str],
    *,
    band: int = 1,
    name: str = "value",
    left_on: Names | None = None,
    left_crs: Any = None,
) -> DataFrame:
    """Return the rows with the value of the pixel under each point, or null if it has none.

    >>> sg.sample(trips, heights, name="height")

    `left_on` and `left_crs` choose the geometry, as in `sg.join`.
    """
    opened = open_raster(raster, band)
    side = _beside(opened, replace(side_of(points, "left", left_on, left_crs), name="points"))
    sampler, geometry, fields = (
        Sampler(opened, side.columns),
        side.columns.geometry,
        left_fields(side),
    )
    rows = frame(side.relation, list(dict.fromkeys([*fields, geometry])))
    kind = from_arrow_type(pa.from_numpy_dtype(opened.dtype))
    if points.isStreaming or opened.pixels * opened.tiles[0].dtype.itemsize <= CACHED_BYTES:
        rows, values = computed(
            rows, [geometry], lambda each: sampler.values(sampler.keys(each)), kind
        )
    else:
        # Each window's points come together, so that one task reads it once. The rest stay apart.
        rows, keys = computed(rows, [geometry], sampler.keys, T.LongType())
        place = F.coalesce(F.shiftright("pixel", PLACE_BITS), -1 - F.spark_partition_id())
        rows = rows.withColumn("pixel", keys).withColumn("place", place)
        rows = rows.repartition("place").sortWithinPartitions("place")
        rows, values = computed(
            rows, ["pixel"], lambda each: sampler.values(b[0] for b in each), kind
        )
    return restore(
        rows.withColumn(VALUE, values), fields | {VALUE: added_fields({name: kind}, side)[name]}
    )
