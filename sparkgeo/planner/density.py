"""Finding the core points of DBSCAN: on the driver, or in partitions with a margin round each."""

from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import types as T
from pyspark.sql.pandas.types import from_arrow_schema

from sparkgeo.arrays import Floats
from sparkgeo.batches import BATCH_BYTES, Batches, assemble, bounded_batches, one_batch, regroup
from sparkgeo.errors import InputError
from sparkgeo.geometry.layer import Layer
from sparkgeo.geometry.reader import GeometryReader
from sparkgeo.kernels.shapes import POINT
from sparkgeo.matching.columns import Columns
from sparkgeo.matching.proximity import Proximity
from sparkgeo.operators.density import CELL, CORES, LEAST, Density, Labels, X, Y
from sparkgeo.partition.blocks import PARTITIONS, block_schema, read_blocks
from sparkgeo.partition.packing import Sample, map_cells
from sparkgeo.partition.routing import Route
from sparkgeo.partition.tasks import route_task
from sparkgeo.plan.side import Side
from sparkgeo.planner.sampling import measure, sample_sides
from sparkgeo.planner.sizes import Size
from sparkgeo.sources.pieces import frame_of_pieces
from sparkgeo.spark.broadcast import broadcast
from sparkgeo.spark.checkpoints import checkpointed
from sparkgeo.spark.feeds import collect_arrow, computed, map_batches
from sparkgeo.spark.session import parallelism
from sparkgeo.spark.shuffle import PLACED, placed, shuffled
from sparkgeo.stages.collecting import collect
from sparkgeo.stages.pipelines import run

CLUSTER = "cluster"
# Clustering takes about 300 bytes a point.
_MOST_DRIVER_POINTS, _POINTS_PER_TASK = 4_000_000, 1_500_000
_PLACE = "place"
_PLACES = pa.schema({_PLACE: pa.struct({X: pa.float64(), Y: pa.float64()})})


def core_points(side: Side, density: Density, strategy: str, partitions: int | None) -> DataFrame:
    """Return X and Y in the metric's plane, and CLUSTER. A point may be there more than once."""
    side = side.using(values=())
    size, spark = measure(side, None), side.relation.spark
    if strategy == "broadcast" and size.rows > _MOST_DRIVER_POINTS:
        raise InputError(
            f'strategy="broadcast" clusters up to {_MOST_DRIVER_POINTS:,} points, and there are '
            f'{size.rows:,}. Use strategy="auto".'
        )
    if strategy != "partitioned" and size.rows <= _MOST_DRIVER_POINTS:
        rows = collect(side.relation, side.columns.names, 1 << 40)
        assert rows is not None
        cores = density.cores(_places(side.columns, density, one_batch(rows)))
        found = pa.record_batch({name: cores[name] for name in LEAST})
        table = pa.record_batch(
            {X: cores[X], Y: cores[Y], CLUSTER: Labels.of(_unshared(found))(found)}
        )
        return frame_of_pieces(spark, [lambda: iter([table])], table.schema, {}, True).df
    count = (
        partitions
        or parallelism(spark) * -(-size.rows // (_POINTS_PER_TASK * parallelism(spark)))
        or 1
    )
    shared = checkpointed(_by_partition(side, density, size, count))
    parts = collect_arrow(shared.select(*LEAST, *CELL).distinct(), pa.schema(list(CORES)[2:]))
    labels = broadcast(spark, Labels.of(one_batch(parts)))
    shared, numbers = computed(
        shared, LEAST, lambda batches: map(labels.open(), batches), T.LongType()
    )
    return shared.select(X, Y, numbers.alias(CLUSTER))


def _unshared(cores: pa.RecordBatch) -> pa.RecordBatch:
    least = one_batch(pa.table(cores).group_by(list(LEAST)).aggregate([]))
    return assemble(pa.schema(list(CORES)[2:]), len(least), {name: least[name] for name in LEAST})


def _places(columns: Columns, density: Density, rows: pa.RecordBatch) -> Floats:
    """Return the points that have a place, in the metric's plane."""
    found = columns.reader.read(rows[columns.geometry])
    if not Layer.of(found).holds_only(POINT):
        raise InputError(
            f"sg.cluster takes points, and {columns.reader.label} holds other "
            "shapes. Use their centroids."
        )
    xy = np.column_stack(Layer.of(density.metric.place(found, columns.crs)[0]).points())
    return xy[np.isfinite(xy[:, 0])] + 0.0


def _by_partition(side: Side, density: Density, size: Size, count: int) -> DataFrame:
    """Return CORES. A margin of two radii shows which of a point's neighbours are cores."""
    plane, own = density.metric.plane(side.crs), side.columns
    sample = sample_sides({side: size}, count)[side].in_plane(plane)
    cells = map_cells(Sample(*np.empty((3, 0))), sample, count, True, compact=True)
    # A pile is thinned, so it needs no salt.
    cells = cells._replace(
        first_slot=np.arange(len(cells.boxes) + 1), partition=cells.partition[cells.first_slot[:-1]]
    )
    margin = Proximity(density.metric, 2.001 * density.radius / density.metric.scale)
    route = Route(
        cells,
        Columns(_PLACE, GeometryReader("the points"), plane),
        False,
        plane,
        None,
        margin,
        True,
    )

    def send(task: int, batches: Batches) -> Batches:
        places = (_places(own, density, rows) for rows in regroup(batches, BATCH_BYTES))
        thinned = (
            pa.StructArray.from_arrays(list(xy[density.thinned(xy)].T), [X, Y])
            for xy in places
            if len(xy)
        )
        return route_task(route, None, task, (pa.record_batch([each], _PLACES) for each in thinned))

    def find(fragments: Batches) -> Batches:
        for _, blocks in groupby(
            read_blocks(fragments, *[block_schema(_PLACES)] * 2), lambda block: block.partition
        ):
            rows = one_batch(pa.Table.from_batches(block.rows for block in blocks))
            cores = density.cores(np.column_stack(rows[_PLACE].flatten()))
            alone = pc.list_value_length(rows[PARTITIONS]).to_numpy()[cores["row"]] == 0
            columns = [pa.array(cores[n], mask=alone if n in CELL else None) for n in CORES.names]
            yield from bounded_batches(pa.record_batch(columns, CORES))

    blocks = run(side.relation, own.names, placed(send, count), PLACED)
    return map_batches(shuffled(blocks, count), find, from_arrow_schema(CORES))
