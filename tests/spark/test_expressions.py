"""Whatever tasks agree to evaluate, they evaluate as Spark does. Spark itself is the oracle."""

import datetime
import operator
import os
import random
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.sql import functions as F

from sparkgeo.planner.relations import relation_of
from sparkgeo.spark.feeds import collect_arrow
from sparkgeo.spark.session import SPARK_VERSION, is_connect
from sparkgeo.stages.collecting import collect
from sparkgeo.stages.pipelines import frame, pipeline
from tests.spark.support import spark_setting

QUERIES = int(os.environ.get("SPARKGEO_EXAMPLES", "60")) // 3
NAN, INF = float("nan"), float("inf")
DAYS = [datetime.date(2021, 3, 14), datetime.date(2021, 11, 7), datetime.date(1969, 12, 31)]
TIMES = [datetime.datetime.combine(day, datetime.time(h, 30)) for day in DAYS for h in (1, 9, 23)]
VALUES = {
    "tiny": (pa.int8(), [0, 1, -128, 127, 5]),
    "small": (pa.int32(), [0, 1, -3, 7, 1000]),
    "int": (pa.int32(), [0, 5, 16_777_217, 2**31 - 1, -(2**31)]),
    "long": (pa.int64(), [0, -7, 2**53 + 1, 2**63 - 1, -(2**63)]),
    "float": (pa.float32(), [0.0, -0.0, 0.1, 0.5, 16_777_216.0, NAN, -INF]),
    "double": (pa.float64(), [0.0, -0.0, 0.1, 0.5, 5.0, 2.0**53, 1e308, NAN, INF]),
    "rate": (pa.float64(), [0.1, 3.0, 1e-320, INF, NAN]),
    "money": (pa.decimal128(9, 2), [Decimal("0.10"), Decimal("0.50"), Decimal("-5.00")]),
    "text": (pa.string(), ["", "card", "Card", "card ", "cash", "é", "e\u0301", "😀", "a%", "5"]),
    "flag": (pa.bool_(), [True, False]),
    "day": (pa.date32(), DAYS),
    "instant": (pa.timestamp("us", "UTC"), TIMES),
    "clock": (pa.timestamp("us"), TIMES),
    "box": (pa.struct({"x": pa.float64()}), [{"x": 0.5}, {"x": None}, {"x": 7.0}]),
}
NUMBERS = ["tiny", "small", "int", "long", "float", "double", "rate", "money", "box.x", "part"]
CONSTANTS = ["0", "1", "2", "5", "-3", "0.1", "0.5", "0.0", "16777217", "9007199254740993", "1e308"]
COMPARISONS = {"=": operator.eq, "!=": operator.ne, "<": operator.lt, "<=": operator.le}
COMPARISONS |= {">": operator.gt, ">=": operator.ge, "<=>": lambda a, b: a.eqNullSafe(b)}
ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul}
ARITHMETIC |= {"/": operator.truediv, "%": operator.mod}


class Random(random.Random):
    """Each expression comes as SQL text and as a Column, which Spark Connect sends differently."""

    def column(self, *names):
        name = self.choice(names)
        return ".".join(f"`{part}`" for part in name.split(".")), F.col(name)

    def applied(self, operators, a, b):
        sign = self.choice(list(operators))
        return f"({a[0]} {sign} {b[0]})", operators[sign](a[1], b[1])

    def constant(self):
        text = self.choice(CONSTANTS)
        exact = Decimal if "." in text and self.random() < 0.3 else float
        return text, F.lit(int(text) if text.lstrip("-").isdigit() else exact(text))

    def word(self, *choices):
        text = self.choice(choices or VALUES["text"][1])
        return f"'{text}'", F.lit(text)

    def number(self, depth):
        kind = self.randrange(9 if depth else 2)
        if kind < 2:
            return self.column(*NUMBERS)
        (a, x), (b, y) = self.number(depth - 1), self.choice([self.constant(), self.number(0)])
        if kind < 5:
            return self.applied(ARITHMETIC, (a, x), (b, y))
        if kind == 5:
            target = self.choice(["double", "double", "bigint", "float", "int"])
            return f"cast({a} as {target})", x.cast(target)
        if kind == 6:
            test, column = self.test(depth - 1)
            return self.choice(
                [
                    (f"coalesce({a}, {b})", F.coalesce(x, y)),
                    (f"nullif({a}, {b})", F.nullif(x, y)),
                    (f"({b} / nullif({a}, 0))", y / F.nullif(x, F.lit(0))),
                    (f"case when {test} then {a} else {b} end", F.when(column, x).otherwise(y)),
                    (f"case when {test} then {a} end", F.when(column, x)),
                ]
            )
        if kind == 7:
            return self.choice([(f"abs({a})", F.abs(x)), (f"(- {a})", -x)])
        part, (text, time) = self.choice(["year", "month", "hour"]), self.time()
        return f"{part}({text})", getattr(F, part)(time)

    def time(self):
        return self.column("day", "instant", "clock")

    def test(self, depth):
        kind = self.randrange(11 if depth else 8)
        if kind < 3:
            other = self.constant() if kind else self.number(0)
            return self.applied(COMPARISONS, *self.sample([self.number(depth), other], 2))
        if kind == 3:
            return self.applied(COMPARISONS, self.text(), self.word())
        if kind == 4:
            moment = self.word("2021-03-14", "2021-03-14 02:30:00", "2021-11-07 01:30:00")
            return self.applied(COMPARISONS, self.time(), self.choice([moment] * 3 + [self.time()]))
        if kind == 5:
            (a, x), pattern = self.text(), self.choice(["ca%", "%d", "%a%", "c_rd", "card"])
            like = f"({a} like '{pattern}')", x.like(pattern)
            return self.choice([like, (f"({a} in ('card', 'é'))", x.isin("card", "é"))])
        (a, x), (b, y), (c, z) = self.number(0), self.constant(), self.constant()
        if kind == 6:
            between = f"({a} between {b} and {c})", x.between(y, z)
            return self.choice([between, (f"({a} not in ({b}, {c}))", ~x.isin(y, z))])
        if kind == 7:
            nulls = [(f"({a} is null)", x.isNull()), (f"({a} is not null)", x.isNotNull())]
            return self.choice([*nulls, (f"isnan({a})", F.isnan(x)), self.column("flag")])
        a, b = self.test(depth - 1), self.test(depth - 1)
        joined = self.applied({"and": operator.and_, "or": operator.or_}, a, b)
        return (f"(not {a[0]})", ~a[1]) if kind == 8 else joined

    def text(self):
        if SPARK_VERSION >= (4, 0) and self.random() < 0.2:
            return "(text collate utf8_lcase)", F.collate("text", "utf8_lcase")
        return self.column("text")

    def either(self, made):
        return F.expr(made[0]) if self.random() < 0.5 else made[1]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, draw = tmp_path_factory.mktemp("values"), random.Random(0)
    for part in range(3):
        columns = {
            name: pa.array(draw.choices([*values, None], k=40), kind)
            for name, (kind, values) in VALUES.items()
        }
        (folder / f"part={part}").mkdir()
        table = pa.table({"id": range(40 * part, 40 * part + 40), **columns})
        pq.write_table(table, folder / f"part={part}/a.parquet", row_group_size=4)
    return str(folder)


def spelled(table):
    """Text tells NaN from null, and -0.0 from 0.0."""
    return [repr(row) for row in table.sort_by(table.column_names[0]).to_pylist()]


@pytest.mark.parametrize(("ansi", "zone"), [("true", "UTC"), ("false", "America/Los_Angeles")])
def test_tasks_give_the_rows_and_values_that_spark_does(spark, folder, ansi, zone):
    draw, filters, columns, skipped = Random(ansi), 0, 0, 0
    with (
        spark_setting(spark, "spark.sql.ansi.enabled", ansi),
        spark_setting(spark, "spark.sql.session.timeZone", zone),
    ):
        table = spark.read.parquet(folder)
        for _ in range(QUERIES):
            tests = [draw.test(draw.randrange(3)) for _ in range(2)]
            values = [draw.choice([draw.number, draw.test])(2) for _ in range(8)]
            for rows in (table.where(draw.either(tests[0])), table):
                made = (draw.either(each).alias(f"v{at}") for at, each in enumerate(values))
                relation = relation_of(rows.select("id", *made))
                names = [name for name in relation.names if pipeline(relation, [name]).source]
                if names:
                    break
            expected = collect_arrow(frame(relation, names), relation.schema(names))
            assert spelled(collect(relation, names, 1 << 30)) == spelled(expected), (tests, values)
            filters, columns = filters + (rows is not table), columns + len(names) - 1
            skipped += pipeline(relation, names).source.parts < 30
    assert filters > QUERIES / 3 and columns > 2 * QUERIES and skipped


@pytest.mark.parametrize(
    "condition",
    [
        "text = 'it''s' or text = 'a%' or text > 'é'",
        "instant >= '2021-11-07 01:30:00' and clock < '2021-12-01' and day != '1969-12-31'",
        "money between -5 and 0.1 and small in (1, 7) or `float` < 0.1 or box.x > 1e0",
    ],
)
def test_a_filter_means_the_same_when_it_is_handed_back_to_spark(spark, folder, condition):
    table = spark.read.parquet(folder)
    with spark_setting(spark, "spark.sql.session.timeZone", "Asia/Kolkata"):
        conditions = pipeline(relation_of(table.where(condition)), ["c0"]).conditions
        if conditions:
            again = table.where(" and ".join(map(str, conditions)))
            assert sorted(again.select("id").collect()) == sorted(
                table.where(condition).select("id").collect()
            )
        assert conditions or "''" in condition


def test_times_are_truncated_and_subtracted_in_tasks_only_in_utc(spark, folder):
    units = ["YEAR", "quarter", "month", "week", "day", "hour", "minute"]
    values = [f"date_trunc('{unit}', {name})" for unit in units for name in ("instant", "clock")]
    values += ["instant - timestamp'2020-02-29 01:02:03.5'", "clock - date_trunc('year', instant)"]
    for zone in ("UTC", "Asia/Kolkata"):
        with spark_setting(spark, "spark.sql.session.timeZone", zone):
            relation = relation_of(spark.read.parquet(folder).selectExpr("id", *values))
            names = relation.names
            expected = collect_arrow(frame(relation, names), relation.schema(names))
            assert spelled(collect(relation, names, 1 << 30)) == spelled(expected)
            in_tasks = bool(pipeline(relation, names).source)
            assert in_tasks == (zone == "UTC" and not is_connect(spark))
