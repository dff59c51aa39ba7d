"""Both strategies without Spark: the real operators, with plain lists for tasks and the shuffle."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import shapely

from sparkgeo.geometry.layer import Points
from sparkgeo.geometry.metric import Metric
from sparkgeo.geometry.reader import GeometryReader
from sparkgeo.geometry.reprojection import move_points
from sparkgeo.matching.columns import Columns
from sparkgeo.matching.indexing import index_rows
from sparkgeo.matching.proximity import Proximity
from sparkgeo.matching.search import Query, Search
from sparkgeo.operators.join import JOIN_TYPES, KEY, MATCHED, JoinRows
from sparkgeo.operators.nearest import NearestRows
from sparkgeo.partition.blocks import FRAGMENTS
from sparkgeo.partition.layout import Survey
from sparkgeo.partition.lending import STEP_BOXES, Homes, Lend, plainly
from sparkgeo.partition.packing import Sample, map_cells
from sparkgeo.partition.routing import Route
from sparkgeo.partition.sampling import SAMPLE, SampleRows
from sparkgeo.partition.survey import SURVEY, SurveyRows
from sparkgeo.partition.tasks import JoinPartitions, route_task
from sparkgeo.plan.options import JoinOptions
from sparkgeo.planner.queries import Outline, plan_query
from tests.oracle import ordered

TASKS = 3


def as_wkb(shapes):
    if isinstance(shapes, pa.Array):
        return shapes
    return pa.array(shapely.to_wkb(np.array(shapes, object)), pa.binary())


class LocalSide:
    def __init__(self, name, shapes, crs, invalid, radii=None, keys=None):
        self.rows = pa.record_batch({name: np.arange(len(shapes)), f"{name}_shape": as_wkb(shapes)})
        reader = GeometryReader(f"the {name} column", invalid=invalid)
        self.columns = Columns(f"{name}_shape", reader, crs, values=(name,))
        if radii is not None:
            self.rows = self.rows.append_column(f"{name}_radius", pa.array(radii, pa.float64()))
            self.columns = replace(self.columns, distance=f"{name}_radius")
        if keys is not None:
            self.rows = self.rows.append_column(f"{name}_key", pa.array(keys))
            self.columns = replace(self.columns, keys=(f"{name}_key",))
        decoded = reader.decode(self.rows[1])
        points = isinstance(decoded, Points) and bool(np.isfinite(decoded.x).any())
        self.outline = Outline(name, self.columns, points, lambda: self.rows[1])

    def tasks(self):
        cuts = np.linspace(0, len(self.rows), TASKS + 1).astype(int)
        return [self.rows[cuts[i] : cuts[i + 1]] for i in range(TASKS)]

    def sample(self, plane):
        # Every other row, so that some rows fall outside all the cells.
        drawn = self.rows.select([1]).take(np.arange(0, len(self.rows), 2))
        rows = pa.Table.from_batches(SampleRows(self.columns.reader, 1, True)([drawn]), SAMPLE)
        x, y, sizes = (rows[name].to_numpy() for name in ("x", "y", "bytes"))
        return Sample(*move_points(Points(x, y), self.columns.crs, plane), sizes)


def join(
    left,
    right,
    predicate="intersects",
    how="inner",
    index="right",
    crs=(None, None),
    radii=(None, None),
    **given,
):
    """Return (left position, right position) rows. `partitions` picks the partitioned strategy."""
    options = JoinOptions(predicate, **given)
    sides = [
        LocalSide(*side, options.invalid, own)
        for *side, own in zip(("left", "right"), (left, right), crs, radii, strict=True)
    ]
    probe, indexed = sides if index == "right" else sides[::-1]
    keep = JOIN_TYPES[how] if index == "right" else JOIN_TYPES[how].swapped()
    query, _, plane = plan_query(options, probe.outline, indexed.outline, False, options.proximity)
    key_type = pa.binary() if options.partitions else pa.int64()
    schema = pa.schema(
        {"left": pa.int64(), "right": pa.int64(), KEY: key_type, MATCHED: pa.bool_()}
    )
    operator = JoinRows(keep, schema)
    if options.partitions:
        batches = partitioned(query, operator, probe, indexed, plane, options.partitions)
        waiting = []
    else:
        built = query.adapt(index_rows(indexed.rows, indexed.columns))
        batches = [b for task in probe.tasks() for b in operator(Search(query, built), [task])]
        blank = dict.fromkeys(schema.names)
        waiting = [blank | {index: i, KEY: i} for i in range(len(indexed.rows)) if keep.indexed]
    rows = [row for batch in batches for row in batch.to_pylist()] + waiting
    matched = {row[KEY] for row in rows if row[MATCHED]}
    return ordered(
        (row["left"], row["right"] if keep.pairs else None)
        for row in rows
        if row[KEY] is None or (not row[MATCHED] and (row[KEY] in matched) == (how == "semi"))
    )


def partitioned(query, operator, probe, indexed, plane, partitions):
    cells = map_cells(probe.sample(plane), indexed.sample(plane), partitions, True)
    fragments = []
    for side in (probe, indexed):
        route = Route.of(query, cells, side is probe, plane)
        for number, task in enumerate(side.tasks()):
            fragments += route_task(route, None, number, [task])
    stage = JoinPartitions(query, operator, probe.rows.schema, indexed.rows.schema, True)
    return list(stage(shuffled(fragments)))


def shuffled(fragments):
    rows = pa.Table.from_batches(fragments, FRAGMENTS)
    return rows.sort_by([("partition", "ascending"), ("order", "ascending")]).to_batches(3)


def nearest(left, right, crs=None, unit="crs", partitions=None, keys=(None, None), **rule):
    """Return (left, right, distance, rank, closest point) rows. No `right` means a self-join."""
    probe = LocalSide("left", left, crs, "repair", keys=keys[0])
    indexed = LocalSide("right", left if right is None else right, crs, "repair", keys=keys[1])
    indexed.columns = replace(indexed.columns, order=("right",))
    same_row = (("left", "right"),) * (right is None)
    near = Proximity(Metric(unit), same_row=same_row, closest_points=True, **rule)
    query = Query("dwithin", probe.columns, indexed.columns, near=near)
    types = (pa.int64(), pa.int64(), pa.float64(), pa.int32(), pa.binary())
    names = ("left", "right", "distance", "rank", "closest_point")
    operator = NearestRows(JOIN_TYPES["left"], pa.schema(zip(names, types, strict=True)))
    if partitions:
        batches = lent_and_searched(query, operator, probe, indexed, partitions)
    else:
        built = query.adapt(index_rows(indexed.rows, indexed.columns))
        batches = [b for task in probe.tasks() for b in operator(Search(query, built), [task])]
    return ordered(row.values() for batch in batches for row in batch.to_pylist())


def lent_and_searched(query, operator, probe, indexed, partitions):
    groups, surveys = {}, []
    for side in (probe, indexed):
        columns = side.columns
        groups[side] = dict.fromkeys(columns.keys, "key")
        found = SurveyRows(columns.geometry, columns.reader, groups[side])([side.rows])
        survey = Survey.of(pa.Table.from_batches(found, SURVEY))
        surveys.append(survey.moved(columns.crs, query.near.metric.plane(columns.crs)))
    steps = (surveys[0] + surveys[1]).steps(partitions)
    homes = {side: Homes(steps, side.columns, query.near, group) for side, group in groups.items()}
    boxes = pa.Table.from_batches(homes[indexed].boxes([indexed.rows]), STEP_BOXES)
    drawn = indexed.rows.take(np.arange(0, len(indexed.rows), 3))
    sample = plainly(query).adapt(index_rows(drawn, indexed.columns))
    visits = {probe: (query, sample, homes[indexed].box_tree(boxes)), indexed: None}
    fragments = [
        fragment
        for side in (probe, indexed)
        for number, task in enumerate(side.tasks())
        for fragment in homes[side].route(None, visits[side], number, [task])
    ]
    schemas = [side.rows.select(side.columns.names).schema for side in (probe, indexed)]
    lent = Lend(query, *schemas, partitions)(0, shuffled(fragments))
    return list(JoinPartitions(query, operator, *schemas, False)(shuffled(lent)))
