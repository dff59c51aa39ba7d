"""Sizing and sampling the sides of a join."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from sparkgeo.batches import conform
from sparkgeo.expr.tree import calls_in, references
from sparkgeo.geometry.layer import Points
from sparkgeo.geometry.reprojection import move_points
from sparkgeo.kernels.shapes import AREA
from sparkgeo.partition.packing import Sample
from sparkgeo.partition.runtime_filter import MOST_BYTES_PER_ROW, MOST_ROWS, RuntimeFilter
from sparkgeo.partition.sampling import FILTER, ROW_OVERHEAD, SAMPLE, SampleRows
from sparkgeo.plan.side import Side
from sparkgeo.planner.looks import first_geometries, first_shapes, row_size
from sparkgeo.planner.sizes import Size
from sparkgeo.spark.feeds import collect_arrow, map_batches
from sparkgeo.spark.session import BROADCAST_LIMIT, jvm_limit
from sparkgeo.stages.collecting import gather, source_at_hand
from sparkgeo.stages.pipelines import frame, is_repeatable, pipeline, run

# With 400 rows a partition, a partition's work is known to about 5%.
_ROWS_PER_PARTITION = 400
_FEWEST_ROWS, _MOST_ROWS = 10_000, 2_000_000
# No polygon's WKB is this short, and no point's is longer.
_POINT_BYTES = 48

NewFilter = Callable[[], RuntimeFilter] | None


def holds_points(side: Side) -> bool | None:
    """Return the best guess that needs no job. It affects only speed."""
    source, geometry = side.stored_geometry or (None, None)
    is_stored = geometry and not calls_in([geometry])
    if side.geo_type.points is None and source and geometry and is_stored and source.is_sized:
        return source.size(references([geometry])) < _POINT_BYTES * source.rows
    return side.geo_type.points


def holds_areas(side: Side) -> bool:
    """Return whether the first of the side's stored rows are polygons. It affects only speed."""
    is_stored = side.stored_geometry and holds_points(side) is not True
    return bool(is_stored and first_shapes(side).holds_only(AREA))


def stored_size(side: Side) -> Size | None:
    """Return the size of what tasks would read, which a filter may then make less."""
    planned = pipeline(side.relation, side.columns.names)
    if not (source := source_at_hand(planned)) or planned.calls_functions:
        return None
    shapes = references([side.stored_geometry[1]]) if side.stored_geometry else []
    points = bool(holds_points(side))
    size = Size(source.rows, source.size(list(planned.types)), source.size(shapes), points)
    return None if planned.conditions and size.indexed_bytes > BROADCAST_LIMIT else size


def measure(side: Side, most_rows: int | None) -> Size:
    """Take the size from the files, or run a job over at most so many rows."""
    size = _as_stored(side, most_rows)
    if not side.geo_type.spherical or side.surely_points or not len(some := first_geometries(side)):
        return size
    added = int(size.rows * replace(side.columns.reader, invalid="skip").drawn_bytes(some).mean())
    return replace(
        size,
        bytes=size.bytes + added,
        geometry_bytes=size.geometry_bytes + added,
        points=size.points and not added,
    )


def _as_stored(side: Side, most_rows: int | None) -> Size:
    if size := stored_size(side):
        return size
    relation, geometry = side.relation, [side.columns.geometry]
    if is_repeatable(relation, side.columns.names):
        rows, whole, shapes, complete, table = gather(relation, side.columns, most_rows)
        return Size(rows, whole, shapes, shapes < _POINT_BYTES * rows, complete, table)
    sized = relation.adding(
        whole=row_size(relation, side.columns.names), shape=row_size(relation, geometry)
    )
    sizes = frame(sized, ["whole", "shape"])
    sizes = sizes if most_rows is None else sizes.limit(most_rows)
    totals = sizes.selectExpr("count(*)", "sum(whole)", "sum(shape)").collect()[0]
    rows, whole, shapes = (value or 0 for value in totals)
    return Size(rows, whole, shapes, shapes < _POINT_BYTES * rows, rows != most_rows)


class SideSample(NamedTuple):
    rows: pa.Table
    size: Size
    crs: str | None
    places: RuntimeFilter | None = None

    @property
    def points(self) -> bool:
        """Whether points are most of the sampled rows."""
        return bool(2 * self.rows["is_point"].to_numpy().sum() > len(self.rows))

    def in_plane(self, plane: str | None) -> Sample:
        x, y, shares = (self.rows[name].to_numpy() for name in ("x", "y", "bytes"))
        # The sample saw only geometry; the other columns weigh in too.
        scale = self.size.indexed_bytes / max(shares.sum(), 1)
        return Sample(*move_points(Points(x, y), self.crs, plane), shares * scale)


def sample_sides(
    sizes: dict[Side, Size], partitions: int, filtering: Side | None = None
) -> dict[Side, SideSample]:
    """Sample the sides in one job, which also makes a runtime filter of one, if that suits it."""
    rows = min(max(_ROWS_PER_PARTITION * partitions, _FEWEST_ROWS), _MOST_ROWS)
    filters = {side: _filter_of(side, sizes[side]) for side in sizes if side is filtering}
    drawn = (
        _sampled(side, size, rows, filters.get(side)).withColumn("side", F.lit(side.name))
        for side, size in sizes.items()
    )
    both = collect_arrow(
        reduce(lambda a, b: a.union(b), drawn), SAMPLE.append(pa.field("side", pa.string()))
    )
    is_part = both["bytes"].is_null().to_numpy()
    parts, both = both[FILTER].filter(is_part), both.filter(~is_part)
    return {
        side: SideSample(
            both.filter(both["side"].to_numpy() == side.name),
            size,
            side.crs,
            _merged(filters.get(side), parts),
        )
        for side, size in sizes.items()
    }


def _filter_of(side: Side, size: Size) -> NewFilter:
    """The join must meet the very rows that the filter was made of."""
    if size.rows > MOST_ROWS or size.points or not is_repeatable(side.relation, side.columns.names):
        return None
    if MOST_BYTES_PER_ROW * size.rows > jvm_limit(side.relation.spark):
        return None
    scale = RuntimeFilter.scale_for(first_shapes(side))
    return partial(RuntimeFilter.empty, scale, size.rows) if scale else None


def _merged(new_filter: NewFilter, parts: pa.ChunkedArray) -> RuntimeFilter | None:
    if not new_filter or parts.null_count:
        return None
    places = new_filter()
    for part in parts:
        places.merge(memoryview(part.as_buffer()))
    return places


def _sampled(side: Side, size: Size, rows: int, new_filter: NewFilter) -> DataFrame:
    relation, geometry, output = side.relation, side.columns.geometry, from_arrow_schema(SAMPLE)
    step = max((size.geometry_bytes + ROW_OVERHEAD * size.rows) / rows, 1)
    names = side.columns.deciding
    if is_repeatable(relation, names):
        return run(relation, names, SampleRows(side.columns, step, False, new_filter), output)
    sized = frame(relation.adding(size=row_size(relation, [geometry])), [*names, "size"])
    drawn, schema = (
        sized.where(F.rand(0) * step < F.col("size") + ROW_OVERHEAD).select(*names),
        relation.schema(names),
    )
    sample = SampleRows(side.columns, step, drawn=True)
    return map_batches(drawn, lambda batches: sample(conform(b, schema) for b in batches), output)
