"""What a partitioned join rests on: who owns a pair or a row, and what a home is lent."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from sparkgeo.batches import one_batch
from sparkgeo.kernels.neighbours import Need
from sparkgeo.matching.indexing import index_rows
from sparkgeo.partition.blocks import block_schema, read_blocks
from sparkgeo.partition.layout import Survey
from sparkgeo.partition.lending import STEP_BOXES, Homes, Lend, plainly
from sparkgeo.partition.search import PartitionSearch
from sparkgeo.partition.survey import SURVEY, SurveyRows
from tests import oracle
from tests.matches import nearest, nearest_question, pairs_in, partitions_by_row, question, routed
from tests.test_distances import CRS, awkward_places, flat_distances, seeds

SIDES = ["left", "right"]
counts = st.sampled_from([2, 5, 20])


def assert_one_owner(expected, partitions, *sides, **options):
    """Each pair is found by one partition, and each row has one home and one key in all."""
    query, _, *inputs = asked = question(*sides, **options)
    blocks = routed(*asked, partitions)
    found, homes, keys = {need: [] for need in Need}, (Counter(), Counter()), ({}, {})
    for here in range(partitions):
        probes, held = (
            one_batch(
                pa.Table.from_batches(
                    [b.rows for b in own if b.partition == here], block_schema(side.rows.schema)
                )
            )
            for side, own in zip(inputs, blocks, strict=True)
        )
        index = query.adapt(index_rows(held, query.indexed))
        for need in (Need.ALL, Need.EACH_PROBE, Need.EACH_INDEXED):
            search = PartitionSearch(query, index, here, True)
            found[need] += pairs_in(search, probes, need) if len(probes) else []
        seen = (probes, search.probe_copies(probes)), (held, search.indexed_copies)
        for side, (rows, copies) in enumerate(seen):
            homes[side].update(rows[0].filter(copies.home).to_pylist())
            named = copies.keys(np.arange(len(rows))).to_pylist()
            for row, key in zip(rows[0].to_pylist(), named, strict=True):
                assert keys[side].setdefault(row, key) == key
    expected = [pair if query.probe_is_left else pair[::-1] for pair in expected]
    assert sorted(found[Need.ALL]) == sorted(expected)
    for side, need in enumerate((Need.EACH_PROBE, Need.EACH_INDEXED)):
        matched = {pair[side] for pair in expected}
        assert {pair[side] for pair in found[need]} == matched
        assert homes[side] == Counter(range(len(inputs[side].rows)))
        # Rows that share a key are settled together, so they must fare alike.
        fates = {(key, row in matched) for row, key in keys[side].items()}
        assert len(fates) == len(set(keys[side].values()))


@pytest.mark.parametrize("case", oracle.ALL_CASES, ids=lambda case: case["name"])
def test_the_hard_cases_have_one_owner(case):
    sides = [oracle.from_wkt(case[side]) for side in SIDES]
    options = {name: case.get(name) for name in ("predicate", "distance", "unit")}
    for index in SIDES:
        expected, crs = oracle.pairs_of(case), [case["crs"]] * 2
        assert_one_owner(expected, 7, *sides, index=index, crs=crs, **options)


@given(seeds, st.sampled_from(oracle.PREDICATES), st.sampled_from(SIDES), counts)
def test_any_shapes_have_one_owner(random, predicate, index, partitions):
    left, right = oracle.any_shapes(random, 30), oracle.any_shapes(random, 25)
    left, right = np.append(left, right[2:6]), np.append(right, left[5:8])
    expected = oracle.brute_force(left, right, predicate)
    assert_one_owner(expected, partitions, left, right, predicate, index)


@given(seeds, st.sampled_from([2.5, *SIDES]), st.sampled_from(SIDES), counts)
def test_shapes_within_a_distance_have_one_owner(random, distance, index, partitions):
    left, right = oracle.any_shapes(random, 30), oracle.any_shapes(random, 30)
    own = random.choice([0, 1, 4.5], 30)
    limits = {"left": own[:, None], "right": own}.get(distance, distance)
    expected = oracle.rows_of(flat_distances(left, right) <= limits)
    options = {"radii": [own if distance == side else None for side in SIDES], "unit": "crs"}
    assert_one_owner(
        expected, partitions, left, right, "dwithin", index, distance=distance, **options
    )


@pytest.mark.parametrize("index", SIDES)
def test_piles_of_identical_rows_are_salted_without_loss(index):
    pile, square = shapely.Point(4, 4), shapely.box(3, 3, 5, 5)
    left = [pile] * 300 + [shapely.Point(9, 9)] * 200 + [shapely.LineString([(0, 0), (20, 20)])] * 3
    right = [square] * 4 + [shapely.box(15, 15, 16, 16)] * 150 + [shapely.box(30, 0, 31, 1)] * 90
    assert_one_owner(oracle.brute_force(left, right, "intersects"), 9, left, right, index=index)


def assert_neighbours_come_home(partitions, *sides, **options):
    """Each probe has one home, which is lent every true neighbour, and no row twice."""
    query, probe, indexed = nearest_question(*sides, **options)
    group, crs = dict.fromkeys(probe.columns.keys, "key"), probe.columns.crs
    survey = SurveyRows("shape", probe.columns.reader, group)
    found = pa.Table.from_batches([*survey([probe.rows]), *survey([indexed.rows])], SURVEY)
    steps = Survey.of(found).moved(crs, query.near.metric.plane(crs)).steps(partitions)
    ours, theirs = (Homes(steps, side.columns, query.near, group) for side in (probe, indexed))
    boxes = theirs.box_tree(pa.Table.from_batches(theirs.boxes([indexed.rows]), STEP_BOXES))
    sample = plainly(query).adapt(index_rows(indexed.rows[::3], indexed.columns))
    arrivals = [
        *theirs.route(None, None, 0, [indexed.rows]),
        *ours.route(None, (query, sample, boxes), 0, [probe.rows]),
    ]
    schemas = probe.rows.schema, indexed.rows.schema
    lend, blocks = Lend(query, *schemas, partitions), []
    for here in range(partitions):
        sent = lend(here, (each for each in arrivals if each["partition"][0].as_py() == here))
        blocks += read_blocks(sent, *map(block_schema, schemas))
    homes, lent = (partitions_by_row(b for b in blocks if b.is_probe == p) for p in (True, False))
    assert [len(homes[row]) for row in range(len(probe.rows))] == [1] * len(probe.rows)
    assert sum(len(b.rows) for b in blocks) == len(homes) + sum(map(len, lent.values()))
    neighbours = [(i, j) for i, j, *_ in nearest(*sides, **options) if j is not None]
    assert [(i, j) for i, j in neighbours if not homes[i] <= lent[j]] == []


@pytest.mark.parametrize("case", oracle.NEAREST_CASES, ids=lambda case: case["name"])
def test_the_hard_cases_neighbours_come_home(case):
    left = oracle.from_wkt(case["left"])
    right = None if case["exclude_self"] else oracle.from_wkt(case["right"])
    options = {name: case[name] for name in ("crs", "unit", "k")}
    assert_neighbours_come_home(5, left, right, all_ties=True, **options)


@given(seeds, st.sampled_from([1, 3]), st.sampled_from([np.inf, 3]), st.sampled_from([2, 9]))
def test_the_nearest_shapes_come_home(random, k, limit, partitions):
    left, right = oracle.any_shapes(random, 30), oracle.any_shapes(random, 40)
    assert_neighbours_come_home(partitions, left, right, k=k, all_ties=True, distance=limit)


@given(seeds, st.sampled_from([1, 4]), st.sampled_from([1, 3, 60]), st.sampled_from([2, 9]))
def test_the_other_rows_of_a_group_come_home_from_piles(random, k, groups, partitions):
    points = shapely.points(random.integers(0, 6, (150, 2)) * random.integers(0, 2, (150, 1)))
    keys, all_ties = random.integers(0, groups, 150), bool(random.integers(2))
    assert_neighbours_come_home(partitions, points, None, keys=keys, k=k, all_ties=all_ties)


@given(seeds, st.sampled_from([2, 9]))
def test_the_nearest_points_on_the_ground_come_home(random, partitions):
    left, right = np.split(shapely.points(awkward_places(random, 160)), [40])
    assert_neighbours_come_home(partitions, left, right, CRS, "km", k=3)


def test_a_line_over_the_antimeridian_comes_home():
    lines = [shapely.LineString([(x, 0) for x in xs]) for xs in ((178, 179, -179, -178), (90, 91))]
    points = shapely.points([(180.5, 1), (359, 0), (-170, 0), (100, 0)])
    assert_neighbours_come_home(3, points, lines, CRS, "m", k=1)
