"""Inputs whose cost could grow out of bounds: piles, large k, deep overlaps and many indexes."""

import shutil
import tracemalloc
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from sparkgeo import InputError
from sparkgeo.geometry.metric import Metric
from sparkgeo.kernels.neighbours import Need
from sparkgeo.kernels.shapes import POINT
from sparkgeo.matching import crowds, matcher, near_search
from sparkgeo.matching.indexing import index_rows
from sparkgeo.matching.proximity import Proximity
from sparkgeo.matching.search import Query, Search
from sparkgeo.spark import mapped_cache
from sparkgeo.spark.launch_settings import launch_settings
from sparkgeo.spark.mapped_cache import MappedCache
from tests import oracle
from tests.matches import Input, matches, nearest, pairs_in, question, search_of
from tests.test_distances import flat_distances, seeds
from tests.test_functions import run
from tests.test_partitions import assert_one_owner


def searched(left, right, distance, need, keys=(None, None)):
    """Return the pairs within a distance, and the number of exact tests that found them."""
    probe, indexed = (
        Input.of(name, shapes, keys=own)
        for name, shapes, own in zip(("left", "right"), (left, right), keys, strict=True)
    )
    near, first = Proximity(Metric("crs"), distance), need == Need.FIRST
    query = Query("dwithin", probe.columns, indexed.columns, first_only=first, near=near)
    search = Search(query, query.rebuild(indexed.rows, POINT))
    return pairs_in(search, probe.rows, need), search.near.tested


@given(seeds, st.sampled_from([0, 1, 6]), st.booleans())
def test_the_first_row_within_a_distance_is_the_lowest(random, distance, keyed):
    left, right = oracle.any_shapes(random, 30), oracle.any_shapes(random, 90)
    ours, theirs = (random.integers(0, 1 + 2 * keyed, len(side)) for side in (left, right))
    near = (flat_distances(left, right) <= distance) & (ours[:, None] == theirs)
    pairs, _ = searched(left, right, distance, Need.FIRST, (ours, theirs) if keyed else [None] * 2)
    assert pairs == [(i, row.argmax()) for i, row in enumerate(near) if row.any()]


@given(seeds, st.sampled_from([Need.ALL, Need.EACH_PROBE, Need.EACH_INDEXED]))
def test_a_search_that_gives_up_its_grid_finds_the_same_rows(random, need):
    left, right = (shapely.points(random.integers(0, 60, (200, 2))) for _ in range(2))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(near_search, "_WASTEFUL_TESTS", 0)
        patch.setattr(near_search, "_PAIRS_PER_CHUNK", 8)
        found, _ = searched(left, right, 3, need)
    expected = oracle.rows_of(shapely.dwithin(left[:, None], right, 3))
    assert sorted(found) == expected if need == Need.ALL else set(found) <= set(expected)
    side = need == Need.EACH_INDEXED
    assert {pair[side] for pair in found} == {pair[side] for pair in expected}


@pytest.mark.parametrize("need", [Need.FIRST, Need.EACH_PROBE, Need.EACH_INDEXED])
@pytest.mark.parametrize("spread", [0, 1])
@pytest.mark.parametrize("size", [0, 0.01])
def test_a_crowd_costs_few_tests_unless_all_pairs_are_needed(need, spread, size):
    x = np.linspace(0, spread, 20_000)
    crowd = shapely.box(x, 0, x + size, size) if size else shapely.points(x, 0)
    pairs, tested = searched(crowd, crowd, 0.5, need)
    assert len({pair[need == Need.EACH_INDEXED] for pair in pairs}) == len(crowd)
    assert tested < 100 * len(crowd)


@given(seeds, st.sampled_from(["intersects", "within", "touches"]))
def test_a_crowd_matched_through_parts_of_its_index_gives_the_same_rows(random, predicate):
    left, right = oracle.any_shapes(random, 30), oracle.any_shapes(random, 70)
    expected = oracle.brute_force(left, right, predicate)
    query, _, probe, indexed = question(left, right, predicate)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(crowds, "_PAIRS_PER_ROW", 0)
        patch.setattr(crowds, "PAIRS_PER_CHUNK", 3)
        patch.setattr(matcher, "PAIRS_PER_CHUNK", 4)
        for index, partitions in (("left", 1), ("right", 1), (random.choice(["left", "right"]), 7)):
            assert_one_owner(expected, partitions, left, right, predicate, index)
        firsts = pairs_in(search_of(replace(query, first_only=True), indexed.rows), probe.rows)
    assert dict(firsts) == dict(reversed(expected))


@pytest.mark.parametrize("index", ["left", "right"])
def test_a_semi_join_of_two_piles_lists_few_of_their_pairs(index, monkeypatch):
    listed, match = [], matcher.Matcher.match_decoded

    def counted(*arguments):
        for chunk in match(*arguments):
            listed.append(len(chunk.pairs.probe))
            yield chunk

    monkeypatch.setattr(matcher.Matcher, "match_decoded", counted)
    points = shapely.points(np.zeros((20_000, 2)))
    boxes = shapely.box(np.repeat([5, -1], 10_000), -1, 9, 1)
    query, _, probe, indexed = question(points, boxes, index=index)
    need = Need.EACH_PROBE if index == "right" else Need.EACH_INDEXED
    found = pairs_in(search_of(query, indexed.rows), probe.rows, need)
    assert len({pair[index == "left"] for pair in found}) == len(points)
    assert sum(listed) < len(points) * 10_000 / 8


@pytest.mark.parametrize(("x", "keyed"), [(1.1, False), (0, True)])
def test_a_pile_that_is_just_too_far_or_has_other_keys_is_not_searched(x, keyed):
    left, right = (shapely.points(np.full(20_000, each), 0) for each in (0, x))
    keys = [np.arange(20_000) if keyed else None] * 2
    pairs, tested = searched(left, right, 1, Need.ALL, keys)
    assert pairs == [(i, i) for i in range(20_000) if keyed]
    assert tested < 100 * len(left)


@given(seeds, st.sampled_from([1, 31, 32, 33, 70, 500]), st.booleans())
def test_many_neighbours_and_many_ties_come_in_order(random, k, all_ties):
    side = random.choice([2, 6, 99])
    left, right = (shapely.points(random.integers(0, side, (n, 2))) for n in (4, 400))
    expected = []
    for i, row in enumerate(shapely.distance(left[:, None], right)):
        order = np.argsort(row, kind="stable")
        kept = order[row[order] <= row[order[:k][-1]]] if all_ties else order[:k]
        ranks = [(row < row[j]).sum() if all_ties else n for n, j in enumerate(kept)]
        expected += [(i, j, rank + 1) for j, rank in zip(kept, ranks, strict=True)]
    found = nearest(left, right, k=k, all_ties=all_ties)
    assert [(i, j, rank) for i, j, _, rank, _ in found] == sorted(expected)
    assert all(shapely.from_wkb(closest) == right[j] for _, j, _, _, closest in found[::20])


def test_deeply_overlapping_polygons_are_indexed_in_bounded_memory():
    random = np.random.default_rng(0)
    discs = shapely.buffer(shapely.points(random.random((50_000, 2)) * 20), 1, quad_segs=5)
    side, points = Input.of("right", discs), random.random((20, 2)) * 20
    index = index_rows(side.rows, side.columns).index
    tracemalloc.start()
    try:
        assert len(index.cells.entries)
        assert tracemalloc.get_traced_memory()[1] < 600 << 20
    finally:
        tracemalloc.stop()
    points = shapely.points(points)
    expected = shapely.STRtree(discs).query(points, "intersects").T.tolist()
    assert matches(points, discs) == sorted(map(tuple, expected))


@pytest.mark.parametrize(("rows", "segments"), [(1, 10**9), (1, -(10**9)), (5000, 5000)])
def test_a_buffer_of_too_many_edges_is_refused(rows, segments):
    with pytest.raises(InputError, match="quad_segs"):
        run("ST_Buffer", [shapely.Point(0, 0)] * rows, [1] * rows, [segments] * rows)


def test_the_cache_is_bounded_but_keeps_what_is_in_use(tmp_path, monkeypatch):
    monkeypatch.setattr(mapped_cache, "KEPT_BYTES", 0)
    cache = MappedCache(tmp_path / "cache")
    held = cache.get("held", lambda: (np.arange(9), pa.array(["a", None])))
    for n in range(20):
        assert cache.get(str(n), lambda n=n: np.full(5, n)).tolist() == [n] * 5
    assert len(list(cache.folder.glob("[!.]*"))) == mapped_cache.KEPT_FILES + 1
    assert cache.get("held", pytest.fail)[1].to_pylist() == ["a", None]
    shutil.rmtree(cache.folder)
    assert cache.get("held", lambda: "rebuilt") == "rebuilt"
    assert held[0].tolist() == list(range(9))


def test_launch_settings_are_found_in_the_order_of_sparks_own_precedence(tmp_path, monkeypatch):
    (tmp_path / "spark-defaults.conf").write_text(
        "# spark.a 0\nspark.master=yarn\nspark.b\n  spark.c : x y \r\nspark.d\t1\n"
    )
    monkeypatch.delenv("SPARK_REMOTE", raising=False)
    monkeypatch.setenv("SPARK_CONF_DIR", str(tmp_path))
    monkeypatch.setenv("MASTER", "local")
    arguments = "--conf spark.d=2 --driver-java-options -Da=b --driver-memory=2g pyspark-shell"
    monkeypatch.setenv("PYSPARK_SUBMIT_ARGS", arguments)
    assert launch_settings() == {
        "spark.master": "yarn",
        "spark.b": "",
        "spark.c": "x y",
        "spark.d": "2",
        "spark.driver.extraJavaOptions": "-Da=b",
        "spark.driver.memory": "2g",
    }
