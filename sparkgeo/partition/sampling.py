"""A sample of where a side's bytes lie. It affects only the speed of a join."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sparkgeo.batches import Batches, assemble
from sparkgeo.geometry.buffers import row_sizes
from sparkgeo.geometry.layer import Layer, Points
from sparkgeo.geometry.longitudes import wrap_points
from sparkgeo.kernels.shapes import NOTHING, POINT
from sparkgeo.matching.columns import Columns
from sparkgeo.partition.lanes import LANE_VALUES, lane_values
from sparkgeo.partition.runtime_filter import MOST_BYTES_PER_ROW, RuntimeFilter

# What a row adds to an index beyond its own bytes: a box, offsets and tree nodes.
ROW_OVERHEAD = 48
FILTER = "filter"

SAMPLE = pa.schema(
    {"x": pa.float64(), "y": pa.float64(), "bytes": pa.float64(), "is_point": pa.bool_()}
    | dict.fromkeys(LANE_VALUES, pa.float64())
    # In a row with no place: a task's part of a runtime filter, or null if it gave up.
    | {FILTER: pa.binary()}
)


@dataclass(frozen=True)
class SampleRows:
    """Rows are drawn once in `step` bytes, so no giant is missed. `drawn` says Spark did that."""

    columns: Columns
    step: float
    drawn: bool
    # Gives an empty filter, to fill from every row.
    new_filter: Callable[[], RuntimeFilter] | None = None

    def __call__(self, batches: Batches) -> Batches:
        random, found, reader = np.random.default_rng(0), [], self.columns.reader
        places, rows = self.new_filter() if self.new_filter else None, 0
        for batch in batches:
            rows += len(batch)
            if places and not places.add(
                Layer.of(reader.decode(batch[self.columns.geometry])), reader.turn
            ):
                places = None
            if not self.drawn:
                chances = (row_sizes(batch[self.columns.geometry]) + ROW_OVERHEAD) / self.step
                batch = batch.take(np.flatnonzero(random.random(len(batch), np.float32) < chances))
            found.append(self._describe(batch))
        yield from pa.Table.from_batches(found, SAMPLE).combine_chunks().to_batches()
        if self.new_filter:
            part = places.to_bytes() if places else None
            if part and len(part) > MOST_BYTES_PER_ROW * max(rows, 1024):
                part = None
            yield assemble(SAMPLE, 1, {FILTER: pa.array([part], pa.binary())})

    def _describe(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        column, lanes = batch[self.columns.geometry], lane_values(batch, self.columns)
        shapes = Layer.of(self.columns.reader.vertices(column)).shapes
        rows = shapes.kind != NOTHING
        centres = Points(*(shapes.box[rows, :2] / 2 + shapes.box[rows, 2:] / 2).T)
        x, y = wrap_points(centres, self.columns.reader.turn)
        stands_for = np.maximum(row_sizes(column)[rows] + ROW_OVERHEAD, self.step)
        values = [x, y, stands_for, shapes.kind[rows] == POINT, *lanes[rows].T]
        return pa.record_batch([*values, pa.nulls(len(x), pa.binary())], SAMPLE)
