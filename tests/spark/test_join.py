import random

import geopandas
import numpy as np
import pytest
import shapely
from pyspark.sql import functions as F

import sparkgeo as sg
from sparkgeo.partition.placement import placement_keys
from sparkgeo.planner import strategy as planner
from sparkgeo.schema.geometry_type import GeometryType
from sparkgeo.spark import session
from tests import oracle
from tests.spark.support import CRS84, STRATEGIES, frame, pairs, points_at

LEFT, RIGHT = (oracle.any_shapes(np.random.default_rng(seed), 40) for seed in (1, 2))
SQUARES = [shapely.box(0, 0, 2, 2), shapely.box(2, 0, 4, 2), shapely.box(8, 8, 9, 9), None]
DOTS = [shapely.Point(1, 1), shapely.Point(2, 1), shapely.Point(1, 1), shapely.Point(6, 6), None]


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize(
    "case",
    [c for c in oracle.CASES if not (any(c["left"]) and any(c["right"]))],
    ids=lambda case: case["name"],
)
def test_a_side_with_no_geometry(spark, case, strategy):
    left, right = (frame(spark, case[s], s[0], case["crs"]) for s in ("left", "right"))
    right = right if case["right"] else right.where("false")
    joined = sg.join(left, right, case["predicate"], how=case["how"], strategy=strategy)
    assert joined.columns == ["l", "geometry", "r"]
    assert pairs(joined) == oracle.ordered(case["expected"])


def hard_cases():
    """Cases that ask the same question share a join. The commonest questions run by default."""
    groups = {}
    for case in oracle.ALL_CASES:
        question = tuple(case.get(name) for name in ("predicate", "crs", "distance", "unit"))
        groups.setdefault(question, []).append(case)
    return [
        pytest.param(*key, cases, marks=[pytest.mark.slow] * (len(cases) < 5), id=cases[0]["name"])
        for key, cases in groups.items()
    ]


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize(("predicate", "crs", "distance", "unit", "cases"), hard_cases())
def test_hard_cases(spark, predicate, crs, distance, unit, cases, strategy):
    def side(name):
        rows = [(c["name"], *row) for c in cases for row in enumerate(c[name])]
        names, numbers, texts = zip(*rows, strict=True)
        columns = {"case": names, name[0]: numbers, "geometry": oracle.from_wkt(texts)}
        return sg.from_geopandas(spark, geopandas.GeoDataFrame(columns, crs=crs))

    options = {"distance": distance, "unit": unit, "strategy": strategy, "partitions": 5}
    joined = sg.join(side("left"), side("right"), predicate, how="left", on="case", **options)
    rows = joined.select("case", "l", "r").collect()
    for case in cases:
        own = [(i, j) for name, i, j in rows if name == case["name"]]
        kept = [(i, j) for i, j in own if j is not None or case["how"] == "left"]
        assert oracle.ordered(kept) == oracle.ordered(case["expected"]), case["name"]


@pytest.mark.parametrize("how", ["inner", "full", "anti"])
def test_on_columns_must_be_equal_too(spark, how, route):
    left = frame(spark, LEFT, "l").withColumn("day", F.expr("cast(nullif(l % 4, 3) as int)"))
    right = frame(spark, RIGHT, "r").withColumn("day", F.expr("nullif(r % 4, 3)"))
    holds = np.zeros((len(LEFT), len(RIGHT)), bool)
    for i, j in oracle.brute_force(LEFT, RIGHT, "intersects"):
        holds[i, j] = i % 4 == j % 4 != 3
    assert pairs(sg.join(left, right, how=how, on="day", **route)) == oracle.rows_of(holds, how)


def test_identical_rows_stay_separate_without_ids(spark, route):
    left, right = frame(spark, [DOTS[0]] * 3).drop("id"), frame(spark, [SQUARES[0]] * 2).drop("id")
    assert sg.join(left, right, "within", **route).count() == 6


def test_payload_stays_with_its_row_after_a_random_repartition(spark, route):
    left = points_at(spark, 1000, "id / 8", "0").repartition(7, F.rand())
    boxes = frame(
        spark, [shapely.box(i / 8 - 0.05, -1, i / 8 + 0.05, 1) for i in range(0, 1000, 2)], "r"
    )
    rows = sg.join(left, boxes, "within", how="left", **route).select("id", "x", "r").collect()
    assert oracle.ordered(rows) == [(i, i / 8, None if i % 2 else i // 2) for i in range(1000)]


@pytest.mark.parametrize("how", ["left", "full"])
def test_a_nondeterministic_input_is_evaluated_once(spark, how, route):
    draw = F.udf(lambda: random.SystemRandom().uniform(0, 60), "double").asNondeterministic()
    left = sg.with_geometry(
        spark.range(80).withColumns({"x": draw(), "y": F.lit(0.5)}), ("x", "y"), crs=CRS84
    )
    strips = frame(spark, [shapely.box(i, 0, i + 1, 1) for i in range(40)], "r")
    rows = sg.join(left, strips, "within", how=how, **route).collect()
    points = [row for row in rows if row.id is not None]
    assert sorted(row.id for row in points) == list(range(80))
    assert all(row.r == (int(row.x) if row.x < 40 else None) for row in points)
    empty = set(range(40)) - {row.r for row in points} if how == "full" else set()
    assert sorted(row.r for row in rows if row.id is None) == sorted(empty)


def test_columns_prefix_and_kept_geometry(spark):
    zones = frame(spark, [shapely.box(0, 0, 3e5, 3e5)], crs=3857).withColumn("name", F.lit("a"))
    dots = frame(spark, DOTS[:1])
    assert sg.join(dots, zones).columns == ["id", "geometry", "id_right", "name"]
    assert sg.join(dots, zones, columns=["NAME"], prefix="z_").columns == [
        "id",
        "geometry",
        "z_name",
    ]
    kept = sg.join(dots, zones, columns=[], keep_geometry=True)
    assert [GeometryType.of(f).crs for f in kept.schema.fields[1:]] == [CRS84, "EPSG:3857"]
    assert shapely.from_wkb(bytes(kept.first().geometry_right)).area == 9e10
    assert sg.join(kept, frame(spark, SQUARES, "r"), "within").count() == 1


def test_tag_takes_the_first_zone_in_order(spark, route):
    dots, zones = (
        frame(spark, DOTS, "l"),
        frame(spark, SQUARES, "r").withColumn("size", F.expr("array(-r)")),
    )
    expected = [(0, 0), (1, 0), (2, 0), (3, None), (4, None)]
    assert pairs(sg.tag(dots, zones.orderBy(F.desc("r")), **route)) == expected
    expected[1] = (1, 1)
    assert pairs(sg.tag(dots, zones, order_by=F.desc("r"), **route)) == expected
    assert (
        pairs(sg.tag(dots, zones.withColumn("p", F.expr("5 - r")), order_by="p", **route))
        == expected
    )
    nested = zones.withColumn("p", F.expr("struct(10 - r)"))
    assert pairs(sg.tag(dots, nested, order_by="p", **route)) == expected


def test_what_does_not_fit_is_never_broadcast(spark, monkeypatch):
    for module in (session, planner):
        monkeypatch.setattr(module, "BROADCAST_LIMIT", 2000)
    left, right = frame(spark, LEFT, "l"), frame(spark, RIGHT, "r")
    plan = sg.explain(left, right)
    assert plan.strategy == "partitioned"
    assert "no side that could be indexed fits" in str(plan)
    assert pairs(sg.join(left, right)) == oracle.brute_force(LEFT, RIGHT, "intersects")
    with pytest.raises(sg.InputError, match='Use strategy="auto"'):
        sg.join(left, right, strategy="broadcast")


def test_a_pile_of_points_is_spread_over_the_tasks(spark):
    pile = points_at(
        spark, 60_000, "if(id % 2 = 0, 1, id / 15000)", "if(id % 2 = 0, 1, id % 97 / 50)"
    )
    report = sg.profile(pile, frame(spark, SQUARES), strategy="partitioned", partitions=8)
    assert (report.matches, len(report.tasks)) == (60_000, 8)
    assert report.skew < 1.5


def test_each_planned_partition_gets_its_own_task(spark):
    keys = spark.createDataFrame(list(enumerate(placement_keys(16).tolist())), "planned int, k int")
    placed = keys.repartition(16, "k").select("planned", F.spark_partition_id()).collect()
    assert oracle.ordered(placed) == [(i, i) for i in range(16)]


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_profile_counts_the_work(spark, strategy):
    sliver = shapely.segmentize(shapely.Polygon([(0, 0), (100, 97), (97, 100)]), 0.002)
    xy = np.random.default_rng(0).uniform(-10, 110, (3000, 2))
    inside, in_box = (
        shapely.contains_xy(sliver, xy).sum(),
        ((xy > 0) & (xy < 100)).all(axis=1).sum(),
    )
    dots, zones = frame(spark, shapely.points(xy)), frame(spark, [sliver])
    report = sg.profile(dots, zones, "within", strategy=strategy)
    assert (report.matches, report.oversized_polygons) == (inside, 1)
    # Routing keeps apart some pairs whose boxes meet.
    assert (
        report.box_pairs == in_box
        if strategy == "broadcast"
        else inside < report.box_pairs <= in_box
    )
    assert report.false_positive_rate == pytest.approx(1 - inside / report.box_pairs)
    assert "calls for a cell covering" in str(report)
    if report.plan.indexed_side == "right":
        assert report.core_hits > 0.8 * inside > report.exact_tests
