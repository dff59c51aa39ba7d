"""A condition as part of the match. The oracle is Spark's own join on the same condition."""

import datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import shapely

import sparkgeo as sg
from tests import oracle
from tests.spark.support import pairs, spark_setting

RANDOM = np.random.default_rng(4)
START = datetime.datetime(2021, 3, 13, 12, tzinfo=datetime.timezone.utc)
PLACES = RANDOM.uniform(0, 10, (150, 2))
FENCES = shapely.buffer(shapely.points(RANDOM.uniform(3, 7, (40, 2))), 4, quad_segs=2)
INSIDE = shapely.intersects(shapely.points(PLACES)[:, None], FENCES)
APART = shapely.distance(shapely.points(PLACES)[:, None], shapely.centroid(FENCES))
PARTITIONED = {"strategy": "partitioned", "partitions": 4}


def column(values, kind=None):
    return pa.array([None if RANDOM.random() < 0.15 else value for value in values], kind)


def times(count):
    return column([START + datetime.timedelta(hours=int(h)) for h in RANDOM.integers(0, 72, count)])


@pytest.fixture(scope="module")
def sides(spark, tmp_path_factory):
    folder, frames = tmp_path_factory.mktemp("conditions"), []
    for name, shapes in (("l", shapely.points(PLACES)), ("r", FENCES)):
        n = len(shapes)
        rows = {
            **{
                name: np.arange(n),
                "geometry": shapely.to_wkb(shapes),
                "ts": times(n),
                "until": times(n),
            },
            "day": times(n).cast(pa.date32()),
            "kind": column(RANDOM.choice(["van", "bus", "Van"], n).tolist()),
            "size": column(RANDOM.choice([1, 2.5, 3, 7, np.nan], n).tolist(), pa.float32()),
        }
        rows |= {"centre": shapely.to_wkb(shapely.centroid(shapes))}
        pq.write_table(pa.table(rows), folder / f"{name}.parquet")
        frames.append(spark.read.parquet(str(folder / f"{name}.parquet")))
        frames[-1].createOrReplaceTempView(f"side_{name}")
    return frames


def allowed(spark, condition, args=None):
    holds = np.zeros_like(INSIDE)
    for i, j in spark.sql(
        f"SELECT l.l, r.r FROM side_l l JOIN side_r r ON {condition}", args
    ).collect():
        holds[i, j] = True
    assert 0 < (holds & INSIDE).sum() < INSIDE.sum()
    return holds


IN_FORCE = "l.ts >= r.ts AND (r.until IS NULL OR l.ts < r.until)"
NEARBY = "abs(l.ts - r.ts) <= INTERVAL 5 HOURS"


@pytest.mark.parametrize(
    ("condition", "how", "pruned_by", "options"),
    [
        (IN_FORCE, "left", "a range", {}),
        (NEARBY, "full", "a range", PARTITIONED),
        ("l.ts BETWEEN r.ts - INTERVAL 1 DAY AND r.ts + :after AND l.kind = r.kind", "anti", "1 equal key and a range", {}),
        ("lower(l.kind) = lower(r.kind) AND l.day <= r.ts AND r.size > 2", "right", "1 equal key and a range", PARTITIONED),
        ("l.size + 1 > r.size AND abs(datediff(l.day, r.day)) < 2", "semi", "a range", {}),
        ("levenshtein(l.kind, r.kind) = 1 OR l.l = r.r", "left", None, {}),
    ],
)  # fmt: skip
def test_a_join_matches_as_an_on_clause_does(spark, sides, condition, how, pruned_by, options):
    given = {"how": how, "condition": condition, "args": {"after": datetime.timedelta(hours=2)}}
    with spark_setting(spark, "spark.sql.session.timeZone", "America/New_York"):
        expected = oracle.rows_of(INSIDE & allowed(spark, condition, given["args"]), how)
        assert pairs(sg.join(*sides, **given, **options)) == expected
        if pruned_by:
            plan = sg.explain(*sides, **given, **options)
            assert plan.condition == pruned_by
            assert condition != NEARBY or "lanes by range" in plan.routing


def test_the_cost_follows_the_matches(sides):
    for options in ({"condition": NEARBY}, {"on": ["kind", "day"]}):
        report = sg.profile(*sides, **options)
        assert 0 < report.matches <= report.exact_tests < 2 * report.matches < INSIDE.sum() / 3


@pytest.mark.parametrize("options", [{}, PARTITIONED], ids=str)
def test_tags_totals_and_neighbours_are_chosen_among_rows_that_meet_it(spark, sides, options):
    holds, options = allowed(spark, IN_FORCE), options | {"condition": IN_FORCE}
    assert pairs(sg.tag(*sides, **options)) == sorted(
        dict(reversed(oracle.rows_of(holds & INSIDE, "left"))).items()
    )
    totals = sg.aggregate(*sides, **options).orderBy("r").collect()
    assert [row["count"] for row in totals] == (holds & INSIDE).sum(axis=0).tolist()
    ranks = np.where(holds, APART, np.inf).argsort(axis=1).argsort(axis=1)
    assert pairs(sg.nearest(*sides, 2, right_on="centre", **options)) == oracle.rows_of(
        holds & (ranks < 2), "left"
    )
    near = sg.join(*sides, "dwithin", distance=2, unit="crs", right_on="centre", **options)
    assert pairs(near) == oracle.rows_of(holds & (APART <= 2))


@pytest.mark.parametrize("how", ["inner", "left"])
def test_sql_s_on_clause_is_the_same_condition(spark, sides, caplog, how):
    query = f"SELECT l.l, r.r FROM side_l l {how} JOIN side_r r ON ST_Intersects(l.geometry, r.geometry)"
    with caplog.at_level("DEBUG", "sparkgeo"):
        found = pairs(sg.sql(spark, f"{query} AND {IN_FORCE} AND l.size < :most", {"most": 7}))
    assert found == oracle.rows_of(INSIDE & allowed(spark, f"{IN_FORCE} AND l.size < 7"), how)
    assert [r.plan.condition for r in caplog.records if hasattr(r, "plan")] == ["a range"]


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("ts > 3", "both sides have a column 'ts'"),
        ("l.tss > r.ts", "Did you mean 'ts'"),
        ("l.ts > :since", "no value"),
        ("l.ts + r.ts", "not a condition.*l.ts"),
        ("true LIMIT 1", "not one SQL condition"),
    ],
)
def test_a_bad_condition_is_named(sides, condition, message):
    with pytest.raises(sg.InputError, match=message):
        sg.join(*sides, condition=condition)


def test_a_unit_is_no_column_and_a_list_is_an_argument(spark, sides):
    condition, args = (
        "datediff(hour, l.ts, r.ts) < 1 AND array_contains(:kinds, l.kind)",
        {"kinds": ["van", "b'us"]},
    )
    expected = allowed(spark, condition.replace(":kinds", "array('van')")) & INSIDE
    found = sg.join(*sides, condition=condition, args=args)
    assert pairs(found) == oracle.ordered(np.argwhere(expected).tolist())
