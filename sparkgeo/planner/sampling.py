"""Sizing and sampling a side that is too large to collect."""

from typing import NamedTuple

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from sparkgeo.geometry.layer import Points
from sparkgeo.geometry.reprojection import move_points
from sparkgeo.partition.packing import Sample
from sparkgeo.partition.sampling import ROW_OVERHEAD, SAMPLE, SampleRows
from sparkgeo.plan.side import Side
from sparkgeo.planner.sizes import Size
from sparkgeo.spark.feeds import collect_arrow, map_batches

# With 400 rows a partition, a partition's work is known to about 5%.
_ROWS_PER_PARTITION = 400
_FEWEST_ROWS, _MOST_ROWS = 10_000, 2_000_000


class SideSample(NamedTuple):
    rows: pa.Table
    size: Size
    crs: str | None

    @property
    def points(self) -> bool:
        """Whether points are most of the sampled rows."""
        return bool(2 * self.rows["is_point"].to_numpy().sum() > len(self.rows))

    def in_plane(self, plane: str | None) -> Sample:
        x, y, shares = (self.rows[name].to_numpy() for name in ("x", "y", "bytes"))
        # The sample saw only geometry; the other columns weigh in too.
        scale = self.size.indexed_bytes / max(shares.sum(), 1)
        return Sample(*move_points(Points(x, y), self.crs, plane), shares * scale)


def sample_sides(sizes: dict[Side, Size], partitions: int) -> dict[Side, SideSample]:
    """Sample both sides in one job."""
    rows = min(max(_ROWS_PER_PARTITION * partitions, _FEWEST_ROWS), _MOST_ROWS)
    first, second = (
        _sampled(side, size, rows).withColumn("side", F.lit(side.name))
        for side, size in sizes.items()
    )
    both = collect_arrow(first.union(second), SAMPLE.append(pa.field("side", pa.string())))
    return {
        side: SideSample(both.filter(both["side"].to_numpy() == side.name), size, side.geo_type.crs)
        for side, size in sizes.items()
    }


def _sampled(side: Side, size: Size, rows: int) -> DataFrame:
    geometry, output = side.columns.geometry, from_arrow_schema(SAMPLE)
    step = max((size.geometry_bytes + ROW_OVERHEAD * size.rows) / rows, 1)
    if side.table.in_files([geometry]):
        return side.table.map(
            [geometry], SampleRows(side.columns.reader, step, drawn=False), output
        )
    drawn = side.table.frame([geometry]).where(
        F.rand(0) * step < side.table.row_size([geometry]) + ROW_OVERHEAD
    )
    return map_batches(drawn, SampleRows(side.columns.reader, step, drawn=True), output)
