"""Writing tables, and reading and joining those that were written, beside the usual recipes."""

import shutil
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import shapely
from pyspark.sql import functions as F

import sparkgeo as sg
from benchmarks.inputs import Inputs
from benchmarks.options import option_parser
from benchmarks.run import in_new_process

RECIPE_ROWS = 200_000


def seconds(work: Callable[[], object], warm_ups: int = 1, repeats: int = 3) -> float:
    times = []
    for _ in range(warm_ups + repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return median(times[warm_ups:])


def report(name: str, ours: float, theirs: float, target: float) -> None:
    print(f"{name:<24}{ours:>8.2f} s against {theirs:>7.2f} s {theirs / ours:>7.1f}x  ({target}x)")


def rows_in(folder: Path) -> int:
    return sum(pq.read_metadata(file).num_rows for file in folder.glob("*.parquet"))


def our_join_and_write(points: str, zones: str, out: Path) -> float:
    spark = sg.session()

    def work() -> None:
        shutil.rmtree(out, ignore_errors=True)
        sg.write(sg.join(sg.read(spark, points), sg.read(spark, zones), "within"), out)

    return seconds(work)


def sedonadb_join_and_write(points: str, zones: str, out: Path) -> float:
    import sedonadb

    connection = sedonadb.connect()
    query = "SELECT a.*, b.id id_right FROM a JOIN b ON ST_Within(a.geometry, b.geometry)"

    def work() -> None:
        shutil.rmtree(out, ignore_errors=True)
        for name, path in (("a", points), ("b", zones)):
            connection.read_parquet(f"{path}/").to_view(name, overwrite=True)
        connection.sql(query).to_parquet(f"{out}/")

    return seconds(work)


def join_and_write(points: str, zones: str, out: Path) -> None:
    ours = in_new_process(our_join_and_write, points, zones, out / "ours")
    theirs = in_new_process(sedonadb_join_and_write, points, zones, out / "theirs")
    assert rows_in(out / "ours") == rows_in(out / "theirs") > 0
    report("join and write", ours, theirs, 2)


def write_with_cells(points: str, zones: str, out: Path) -> None:
    spark = sg.session()

    @F.arrow_udf("struct<cell long, xmin double, ymin double, xmax double, ymax double>")
    def derived(wkb: pa.Array) -> pa.Array:
        import h3.api.basic_int as h3

        x, y = shapely.get_coordinates(shapely.from_wkb(wkb.to_numpy(zero_copy_only=False))).T
        cells = [
            h3.latlng_to_cell(lat, lon, 9) for lon, lat in zip(x.tolist(), y.tolist(), strict=True)
        ]
        return pa.StructArray.from_arrays(
            [cells, x, y, x, y], ["cell", "xmin", "ymin", "xmax", "ymax"]
        )

    def plain() -> None:
        rows = spark.read.parquet(points).withColumn("bbox", derived("geometry"))
        rows = rows.withColumn("h3_9", F.col("bbox.cell")).withColumn(
            "bbox", F.col("bbox").dropFields("cell")
        )
        rows.orderBy("h3_9").write.parquet(str(out / "plain"), mode="overwrite")

    ours = seconds(
        lambda: sg.write(sg.read(spark, points), out / "cells", h3=9, mode="overwrite"), 1, 1
    )
    report("write with H3 cells", ours, seconds(plain, 0, 1), 1.5)
    assert rows_in(out / "cells") == rows_in(out / "plain")


def clustered(points: str, out: Path) -> Path:
    if not (out / "cells").exists():
        sg.write(sg.read(sg.session(), points), out / "cells", h3=9)
    return out / "cells"


def windows(points: str, zones: str, out: Path) -> None:
    """Count the bytes that Spark's JVM reads, from any file or socket, to fetch a window."""
    spark, table = sg.session(), clustered(points, out)
    sizes: dict[str, int] = {}
    for footer in map(pq.read_metadata, table.glob("*.parquet")):
        for group in map(footer.row_group, range(footer.num_row_groups)):
            for chunk in map(group.column, range(group.num_columns)):
                name = chunk.path_in_schema.split(".")[0]
                sizes[name] = sizes.get(name, 0) + chunk.total_compressed_size
    total = sum(sizes.values())
    print(
        "stored bytes:",
        ", ".join(f"{name} {size / total:.0%}" for name, size in sizes.items()),
        f"of {total / 1e6:.0f} MB",
    )
    xy = np.array(pq.read_table(table, columns=["bbox"])["bbox"].combine_chunks().flatten()[:2]).T
    xy = xy.astype(float)
    [jvm] = [child for child in psutil.Process().children() if child.name() == "java"]
    shares, times = [], []
    for centre in np.random.default_rng(0).choice(xy, 11):
        half = np.quantile(np.abs(xy[::20] - centre).max(axis=1), 0.001)
        before, started = jvm.io_counters().read_chars, time.perf_counter()
        sg.read(spark, table, bbox=(*(centre - half), *(centre + half))).toArrow()
        times.append(time.perf_counter() - started)
        shares.append((jvm.io_counters().read_chars - before) / total)
    print(
        f"a window of 0.1% of the rows reads {median(shares[1:]):.1%} of the bytes, at most "
        f"{max(shares[1:]):.1%}, in {median(times):.2f} s  (3%)"
    )


def stored_cells(points: str, zones: str, out: Path) -> None:
    spark, table = sg.session(), clustered(points, out)

    @F.arrow_udf("boolean")
    def contains(zone: pa.Array, point: pa.Array) -> pa.Array:
        shapes = (shapely.from_wkb(each.to_numpy(zero_copy_only=False)) for each in (zone, point))
        return pa.array(shapely.contains(*shapes))

    boxed = sg.index(sg.read(spark, zones)).toDF("id_right", "zone", "box").cache()
    sample = sg.read(spark, table).sample(RECIPE_ROWS / rows_in(table), seed=0).cache()
    in_box = "bbox.xmin between box.xmin and box.xmax and bbox.ymin between box.ymin and box.ymax"
    sample.count(), boxed.count()

    def recipe() -> dict[int, int]:
        pairs = sample.join(F.broadcast(boxed), F.expr(in_box)).where(contains("zone", "geometry"))
        return dict(pairs.groupBy("id_right").count().collect())

    def counts(rows, mode: str) -> dict[int, int]:
        joined = sg.join(rows, sg.read(spark, zones), "within", mode=mode)
        return dict(joined.groupBy("id_right").count().collect())

    assert recipe() == counts(sample, "hybrid")
    scaled = seconds(recipe, 0, 1) * rows_in(table) / sample.count()
    for mode, target in (("hybrid", 40), ("approximate", 90), ("auto", 40)):
        ours = seconds(lambda mode=mode: counts(sg.read(spark, table), mode), 2)
        report(f"{mode} on stored cells", ours, scaled, target)


def delta(points: str, zones: str, out: Path) -> None:
    """Write, and then join, the same rows as Delta and as GeoParquet."""
    spark, counts = sg.session(), set()

    def write(kind: str) -> None:
        sg.write(sg.read(spark, points), out / kind, format=kind, mode="overwrite")

    def join(kind: str) -> None:
        totals = sg.aggregate(sg.read(spark, out / kind), sg.read(spark, zones), predicate="within")
        counts.add(frozenset(totals.select("id", "count").collect()))

    for work, warm_ups in ((write, 1), (join, 3)):
        plain, ours = (seconds(partial(work, kind), warm_ups) for kind in ("geoparquet", "delta"))
        report(f"Delta {work.__name__}", ours, plain, 0.83)
    assert len(counts) == 1


def other_readers(points: str, zones: str, out: Path) -> None:
    """Check that the peers open our files, and find their CRS."""
    import duckdb
    import sedonadb
    from duckdb_extensions import import_extension

    spark = sg.session()
    rows = sg.with_geometry(spark.sql("select 'POINT (500000 5538630)' g"), "g", crs=32633).drop(
        "g"
    )
    for encoding in ("wkb", "geoarrow"):
        sg.write(rows, out / encoding, h3=9, mode="overwrite", encoding=encoding)
    import_extension("spatial")
    database = duckdb.connect()
    database.load_extension("spatial")
    asked = "select ST_X(geometry) x, ST_CRS(geometry) crs from"
    print("DuckDB:", str(database.sql(f"{asked} '{out}/wkb/*.parquet'").fetchall())[:60])
    connection = sedonadb.connect()
    connection.read_parquet(f"{out}/wkb/").to_view("t")
    print(
        "SedonaDB:",
        connection.sql("select ST_X(geometry) x, ST_SRID(geometry) srid from t")
        .to_arrow_table()
        .to_pylist(),
    )


CHECKS = {
    check.__name__: check
    for check in (join_and_write, write_with_cells, windows, stored_cells, delta, other_readers)
}


def main() -> None:
    options = option_parser(__doc__, list(CHECKS)).parse_args()
    inputs = Inputs(options.folder, options.points, options.seed)
    points, zones = (in_new_process(inputs.path, name) for name in ("pickups", "taxi_zones"))
    for name in options.only:
        CHECKS[name](str(points), str(zones), points.with_name("written"))
        sys.stdout.flush()


if __name__ == "__main__":
    main()
