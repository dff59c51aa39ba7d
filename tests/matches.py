"""Asks the real Search which rows match, without Spark. tests/spark/test_routes.py runs joins."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sparkgeo.geometry.layer import Layer, Points
from sparkgeo.geometry.metric import Metric
from sparkgeo.geometry.reader import GeometryReader
from sparkgeo.geometry.reprojection import move_points
from sparkgeo.matching.columns import Columns
from sparkgeo.matching.indexing import index_rows
from sparkgeo.matching.proximity import Proximity
from sparkgeo.matching.search import Query, Search
from sparkgeo.operators.join import JOIN_TYPES
from sparkgeo.operators.nearest import NearestRows
from sparkgeo.partition.blocks import block_schema, read_blocks
from sparkgeo.partition.packing import Sample, map_cells
from sparkgeo.partition.routing import Route
from sparkgeo.partition.runtime_filter import RuntimeFilter
from sparkgeo.partition.sampling import SAMPLE, SampleRows
from sparkgeo.partition.tasks import route_task
from sparkgeo.plan.logical import JoinCondition, SpatialJoin
from sparkgeo.plan.options import JoinOptions
from sparkgeo.plan.side import Side
from sparkgeo.planner.queries import Outline, plan_query
from sparkgeo.schema.geometry_type import GeometryType
from tests.oracle import as_wkb, ordered


class Input(NamedTuple):
    """One side's batch. Its first column numbers the rows."""

    rows: pa.RecordBatch
    columns: Columns

    @classmethod
    def of(cls, name, shapes, crs=None, radii=None, keys=None):
        data = {name: np.arange(len(shapes)), "shape": as_wkb(shapes), "radius": radii, "key": keys}
        rows = pa.record_batch({n: values for n, values in data.items() if values is not None})
        roles = {"keys": ("key",) * (keys is not None), "values": (name,)}
        distance = None if radii is None else "radius"
        return cls(rows, Columns("shape", GeometryReader(name), crs, distance=distance, **roles))

    def outline(self):
        columns, decoded = self.columns, self.columns.reader.decode(self.rows["shape"])
        side = Side(columns.values[0], None, GeometryType(columns.crs), "shape", columns)
        points = isinstance(decoded, Points) and bool(np.isfinite(decoded.x).any())
        layer = Layer.of(decoded)
        return Outline(side, points, lambda: layer, lambda count: count(layer))


def question(
    left, right, predicate="intersects", index="right", crs=(None,) * 2, radii=(None,) * 2, **given
):
    """Return the planner's query, the CRS in which the sides meet, the probes and the indexed."""
    options = JoinOptions(predicate, **given)
    sides = list(map(Input.of, ("left", "right"), (left, right), crs, radii))
    outlines, way = [side.outline() for side in sides], 1 if index == "right" else -1
    join = SpatialJoin(*(o.side for o in outlines), JoinCondition.of(options), "inner", options)
    query, _, plane = plan_query(join, *outlines[::way])
    return query, plane, *sides[::way]


def search_of(query, rows):
    return Search(query, query.adapt(index_rows(rows, query.indexed)))


def pairs_in(search, batch, *need):
    """Return the numbers of each (probe, indexed) pair."""
    return [
        pair
        for part, found in search.chunks(batch, *need)
        for pair in zip(
            part[0].take(found.probe).to_pylist(),
            search.rows[0].take(found.indexed).to_pylist(),
            strict=True,
        )
    ]


def routed(query, plane, probe, indexed, partitions):
    """Return, for each side, the blocks that the router makes of it."""

    def sample(side):
        # Every other row, so that some rows fall outside all the cells.
        drawn = SampleRows(side.columns, 1, True)([side.rows[::2]])
        found = pa.Table.from_batches(drawn, SAMPLE)
        x, y, sizes = (found[name].to_numpy() for name in ("x", "y", "bytes"))
        return Sample(*move_points(Points(x, y), side.columns.crs, plane), sizes)

    def blocks(side):
        fragments = route_task(Route.of(query, cells, side is probe, plane), None, 0, [side.rows])
        return list(read_blocks(fragments, *[block_schema(side.rows.schema)] * 2))

    cells = map_cells(sample(probe), sample(indexed), partitions, True)
    return blocks(probe), blocks(indexed)


def partitions_by_row(blocks):
    found = {}
    for block in blocks:
        for row in block.rows[0].to_pylist():
            found.setdefault(row, set()).add(block.partition)
    return found


def assert_the_runtime_filter_keeps(pairs, query, probe, indexed):
    if query.near or query.mode == "approximate" or probe.columns.crs != indexed.columns.crs:
        return
    points, reader = probe.columns.reader.read(probe.rows["shape"]), indexed.columns.reader
    shapes = Layer.of(reader.decode(indexed.rows["shape"]))
    if isinstance(points, Points) and (scale := RuntimeFilter.scale_for(shapes)):
        part, whole = (RuntimeFilter.empty(scale, 10_000) for _ in range(2))
        if part.add(shapes, reader.turn):
            whole.merge(memoryview(part.to_bytes()))
            assert whole.holds(points)[[i for i, _ in pairs]].all()


def matches(*sides, partitions=None, **options):
    """Return the (left, right) pairs. With `partitions`, the router must bring each together."""
    query, _, probe, indexed = asked = question(*sides, **options)
    pairs = pairs_in(search_of(query, indexed.rows), probe.rows)
    if partitions:
        ours, theirs = map(partitions_by_row, routed(*asked, partitions))
        assert [(i, j) for i, j in pairs if not ours[i] & theirs[j]] == []
        assert_the_runtime_filter_keeps(pairs, query, probe, indexed)
    return ordered(pair if query.probe_is_left else pair[::-1] for pair in pairs)


def nearest_question(left, right, crs=None, unit="crs", keys=None, **rule):
    """Return the query and its two inputs. No `right` means the left's other rows."""
    probe = Input.of("left", left, crs, keys=keys)
    indexed = Input.of("right", left if right is None else right, crs, keys=keys)
    same_row = (("left", "right"),) * (right is None)
    near = Proximity(Metric(unit), same_row=same_row, closest_points=True, **rule)
    return Query("dwithin", probe.columns, indexed.columns, near=near), probe, indexed


def nearest(*sides, **options):
    """Return (left, right, distance, rank, closest point) rows."""
    query, probe, indexed = nearest_question(*sides, **options)
    types = (pa.int64(), pa.int64(), pa.float64(), pa.int32(), pa.binary())
    names = ("left", "right", "distance", "rank", "closest_point")
    operator = NearestRows(JOIN_TYPES["left"], pa.schema(zip(names, types, strict=True)))
    batches = operator(search_of(query, indexed.rows), [probe.rows])
    return ordered(row.values() for batch in batches for row in batch.to_pylist())
