"""Joins whose left side is what a real pipeline makes of its files, beside SedonaDB's SQL.

Every case ends with a count and a sum for each taxi zone.
"""

import sys
import tempfile
import time
from collections.abc import Callable
from statistics import median

import psutil
import pyarrow as pa

from benchmarks.inputs import Inputs
from benchmarks.measure import peak_megabytes
from benchmarks.options import option_parser
from benchmarks.run import agree, in_new_process

PAID = "fare > 0.5 and pay = 'card'"
BY_ZONE = """SELECT z.id, count(*), sum({}) FROM trips t
    JOIN zones z ON ST_Within(t.geometry, z.geometry) {} GROUP BY z.id"""
# SedonaDB's query, and the speed-up aimed for. It has no xxhash64, so it gets a cheaper filter.
CASES = {
    "filtered": (BY_ZONE.format("fare", f"WHERE {PAID}"), 2.5),
    "renamed": (BY_ZONE.format("fare * 1.2", "WHERE fare * 1.2 > 3"), 3.5),
    "catalog": (BY_ZONE.format("fare", ""), 4),
    "grouped": (BY_ZONE.format("fare", "WHERE fare > 3"), 2.5),
    "jvm_filter": (BY_ZONE.format("fare", "WHERE t.id != -1"), 2),
    "two_joins": (
        BY_ZONE.format(
            "d.id",
            "JOIN zones d ON ST_Within(ST_SetSRID(ST_GeomFromWKB(dropoff), 4326), d.geometry)",
        ),
        5,
    ),
}
CHAINS = {"two_tags": 2, "ten_tags": 10}
Run = Callable[[str], pa.Table]


def sparkgeo(trips: str, zones_path: str) -> Run:
    from pyspark.sql import functions as F

    import sparkgeo as sg

    spark = sg.session({"spark.sql.warehouse.dir": tempfile.mkdtemp()})
    spark.sql(f"CREATE TABLE trips USING parquet LOCATION '{trips}'")
    within = {"predicate": "within", "left_crs": "OGC:CRS84"}

    def run(case: str) -> pa.Table:
        zones = sg.read(spark, zones_path)

        def totals(rows: object, column: str = "fare", **options: str) -> pa.Table:
            found = sg.aggregate(rows, zones, {column: "sum"}, **within, **options)
            return found.select("id", "count", f"{column}_sum").toArrow()

        def grouped(rows: object, column: str) -> pa.Table:
            return rows.groupBy("id_right").agg(F.count("*"), F.sum(column)).toArrow()

        if case == "filtered":
            return totals(sg.read(spark, trips).where(PAID))
        if case == "catalog":
            return totals(spark.table("trips"))
        rows = spark.read.parquet(trips)
        if case == "renamed":
            rows = rows.withColumnRenamed("geometry", "pickup").withColumn("gross", rows.fare * 1.2)
            return totals(rows.where("gross > 3"), "gross", left_on="pickup")
        if case == "grouped":
            return grouped(sg.join(rows.where("fare > 3"), zones, **within), "fare")
        if case == "jvm_filter":
            return totals(rows.where("xxhash64(id) != 1"))
        if case == "two_joins":
            rows = sg.join(rows, zones, **within)
            return grouped(sg.join(rows, zones, left_on="dropoff", prefix="to_", **within), "to_id")
        for step in range(CHAINS[case]):
            rows = sg.tag(rows, zones, prefix=f"zone{step}_", **within)
        totalled = sum(rows[f"zone{step}_id"] for step in range(CHAINS[case]))
        return rows.agg(F.sum(totalled)).toArrow()

    return run


def sedonadb(trips: str, zones: str) -> Run:
    import sedonadb

    connection = sedonadb.connect()

    def run(case: str) -> pa.Table:
        connection.read_parquet(f"{trips}/").to_view("trips", overwrite=True)
        connection.read_parquet(f"{zones}/").to_view("zones", overwrite=True)
        return connection.sql(CASES[case][0]).to_arrow_table()

    return run


def time_cases(
    engine: Callable[[str, str], Run],
    paths: list[str],
    names: list[str],
    warm_ups: int,
    repeats: int,
) -> dict[str, tuple[float, pa.Table]]:
    run, results = engine(*paths), {}
    for name in names:
        seconds = []
        for _ in range(warm_ups + repeats):
            started = time.perf_counter()
            answer = run(name)
            seconds.append(time.perf_counter() - started)
        results[name] = median(seconds[-repeats:]), answer
    return results


def time_chain(paths: list[str], name: str) -> str:
    [(seconds, _)] = time_cases(sparkgeo, paths, [name], 1, 1).values()
    workers = sum(
        "pyspark.daemon" in c.cmdline() for c in psutil.Process().children(recursive=True)
    )
    peak = peak_megabytes()
    return f"{name:<12}{seconds:>8.2f}  {workers} Python processes, the largest {peak['worker']} MB"


def main() -> int:
    parser = option_parser(__doc__, [*CASES, *CHAINS])
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    inputs = Inputs(options.folder, options.points, options.seed)
    paths = [str(in_new_process(inputs.path, name)) for name in ("trips", "taxi_zones")]
    names = [name for name in options.only if name in CASES]
    ours = in_new_process(time_cases, sparkgeo, paths, names, 3, options.repeats)
    theirs = in_new_process(time_cases, sedonadb, paths, names, 1, options.repeats)
    verdicts = {name: agree(ours[name][1], theirs[name][1]) for name in names}
    print("case          ours s  SedonaDB s  speed-up  target  answers")
    for name, same in verdicts.items():
        a, b, verdict = ours[name][0], theirs[name][0], "agree" if same else "DIFFER"
        print(f"{name:<12}{a:>8.2f}{b:>12.2f}{b / a:>9.2f}x{CASES[name][1]:>7}x  {verdict}")
    for name in (name for name in options.only if name in CHAINS):
        print(in_new_process(time_chain, paths, name))
    return 0 if all(verdicts.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
