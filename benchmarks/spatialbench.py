"""Queries that do what SpatialBench's twelve do, through `sg.sql` and SedonaDB.

Its zone table needs the internet, so generated polygons of the same number and size stand in.
"""

import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import shapely

from benchmarks.inputs import coast, spatialbench, towns
from benchmarks.options import option_parser
from benchmarks.run import in_new_process

PICKUP, DROPOFF = "ST_GeomFromWKB(t.t_pickuploc)", "ST_GeomFromWKB(t.t_dropoffloc)"
ZONE, BUILDING = "ST_GeomFromWKB(z.z_boundary)", "ST_GeomFromWKB(b.b_boundary)"
TOWN = "ST_GeomFromText('POINT (-111.761 34.87)')"
AREA = (
    "ST_GeomFromText('POLYGON ((-112.2 34.4, -111.3 34.4, -111.3 35.3, -112.2 35.3, -112.2 34.4))')"
)
TRIP_TOTALS = (
    "count(t.t_tripkey) n, avg(t.t_distance) km, avg(t.t_dropofftime - t.t_pickuptime) took"
)

QUERIES = {
    "q1": f"""SELECT t.t_tripkey, ST_X({PICKUP}) x, ST_Y({PICKUP}) y, t.t_pickuptime, ST_Distance({PICKUP}, {TOWN}) d
        FROM trip t WHERE ST_DWithin({PICKUP}, {TOWN}, 0.45) ORDER BY d, t.t_tripkey""",
    "q2": f"""SELECT count(*) n FROM trip t
        WHERE ST_Intersects({PICKUP}, (SELECT {ZONE} FROM zone z WHERE z.z_name = 'zone 66049' LIMIT 1))""",
    "q3": f"""SELECT date_trunc('month', t.t_pickuptime) AS period, {TRIP_TOTALS}, avg(t.t_fare) fare
        FROM trip t WHERE ST_DWithin({PICKUP}, {AREA}, 0.045) GROUP BY period ORDER BY period""",
    "q4": f"""SELECT z.z_zonekey, z.z_name, count(*) n
        FROM zone z JOIN (SELECT t.t_pickuploc FROM trip t ORDER BY t.t_tip DESC, t.t_tripkey LIMIT 1000) t
        ON ST_Within({PICKUP}, {ZONE}) GROUP BY z.z_zonekey, z.z_name ORDER BY n DESC, z.z_zonekey""",
    "q5": f"""SELECT c.c_custkey, c.c_name, date_trunc('month', t.t_pickuptime) AS period, count(*) n,
            ST_Area(ST_ConvexHull(ST_Collect(array_agg({DROPOFF})))) hull
        FROM trip t JOIN customer c ON t.t_custkey = c.c_custkey
        GROUP BY c.c_custkey, c.c_name, period HAVING n > 5 ORDER BY n DESC, c.c_custkey, period""",
    "q6": f"""SELECT z.z_zonekey, z.z_name, {TRIP_TOTALS} FROM trip t, zone z
        WHERE ST_Intersects({AREA}, {ZONE}) AND ST_Within({PICKUP}, {ZONE})
        GROUP BY z.z_zonekey, z.z_name ORDER BY n DESC, z.z_zonekey""",
    "q7": f"""WITH straight AS (SELECT t.t_tripkey, t.t_distance,
            ST_Length(ST_MakeLine({PICKUP}, {DROPOFF})) / 0.000009 metres FROM trip t)
        SELECT s.t_tripkey, s.t_distance, s.metres, s.t_distance / nullif(s.metres, 0) detour FROM straight s
        ORDER BY detour DESC NULLS LAST, t_tripkey LIMIT 100""",
    "q8": f"""SELECT b.b_buildingkey, b.b_name, count(*) n
        FROM trip t JOIN building b ON ST_DWithin({PICKUP}, {BUILDING}, 0.0045)
        GROUP BY b.b_buildingkey, b.b_name ORDER BY n DESC, b.b_buildingkey""",
    "q9": f"""WITH shapes AS (SELECT b.b_buildingkey id, {BUILDING} g FROM building b),
            pairs AS (SELECT p.id one, q.id other, ST_Area(p.g) + ST_Area(q.g) areas,
                ST_Area(ST_Intersection(p.g, q.g)) common
                FROM shapes p JOIN shapes q ON p.id < q.id AND ST_Intersects(p.g, q.g))
        SELECT one, other, common / (areas - common) iou FROM pairs ORDER BY one, other""",
    "q10": f"""SELECT z.z_zonekey, z.z_name, {TRIP_TOTALS}
        FROM zone z LEFT JOIN trip t ON ST_Within({PICKUP}, {ZONE})
        GROUP BY z.z_zonekey, z.z_name ORDER BY n DESC, z.z_zonekey""",
    "q11": f"""SELECT count(*) n FROM trip t JOIN zone z ON ST_Within({PICKUP}, {ZONE})
        JOIN zone other ON ST_Within({DROPOFF}, ST_GeomFromWKB(other.z_boundary))
        WHERE z.z_zonekey != other.z_zonekey""",
    "q12": f"""WITH t AS (SELECT t.t_tripkey, {PICKUP} g FROM trip t),
            b AS (SELECT {BUILDING} g FROM building b),
            near AS (SELECT t.t_tripkey, ST_Distance(t.g, b.g) d FROM t JOIN b ON ST_KNN(t.g, b.g, 5, FALSE))
        SELECT t_tripkey, avg(d) d FROM near GROUP BY t_tripkey ORDER BY d DESC, t_tripkey LIMIT 100""",
}
TABLES = ("trip", "building", "customer", "zone")
ZONES, DETAILED_ZONES = 156_095, 39_000


def zone_table(rng: np.random.Generator, pickups: np.ndarray, scale: float) -> pa.Table:
    """At scale 1, 1.3 GB: districts of about 1,900 vertices at the world's towns, and small ones
    near pickups, in no order. A tenth have a lake, and another tenth an island.
    """
    count, detailed = int(ZONES * scale), int(DETAILED_ZONES * scale)
    near = shapely.get_coordinates(shapely.from_wkb(rng.choice(pickups, count - detailed)))
    centres = np.vstack([rng.choice(towns()[0], detailed), near + rng.normal(0, 0.02, near.shape)])
    is_detailed = np.arange(count) < detailed
    sizes = np.where(is_detailed, 0.25, 0.005) * rng.lognormal(0, 0.6, count)
    vertices = 2 * (np.where(is_detailed, 790, 25) * rng.lognormal(0, 0.6, count) + 3).astype(int)

    def zone(at: int) -> bytes:
        (x, y), size = centres[at], sizes[at]
        shape = coast(rng, x, y, size, vertices[at])
        if at % 10 == 0:
            shape = shapely.Polygon(shape.exterior, [coast(rng, x, y, size / 4, 16).exterior])
        elif at % 10 == 1:
            shape = shapely.MultiPolygon([shape, coast(rng, x + 2 * size, y, size / 4, 16)])
        return shape.wkb

    wkb = list(map(zone, rng.permutation(count)))
    chunks = [pa.array(wkb[at : at + 10_000]) for at in range(0, count, 10_000)]
    names = [f"zone {key}" for key in range(count)]
    return pa.table(
        {"z_zonekey": range(count), "z_name": names, "z_boundary": pa.chunked_array(chunks)}
    )


def make_tables(folder: Path, scale: float, seed: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name in (name for name in TABLES if not (folder / f"{name}.parquet").exists()):
        if name == "zone":
            pickups = pq.read_table(folder / "trip.parquet", columns=["t_pickuploc"])[0].to_numpy()
            table = zone_table(np.random.default_rng(seed), pickups, scale)
        else:
            table = spatialbench(name, scale)
        pq.write_table(table, folder / f"{name}.parquet", 10_000 if name == "zone" else 250_000)


def run_queries(engine: str, folder: Path, names: list[str]) -> dict[str, tuple[float, pa.Table]]:
    """Return each query's time in its second run, and its answer."""
    if engine == "sparkgeo":
        import sparkgeo as sg

        spark = sg.session()
        for name in TABLES:
            spark.read.parquet(str(folder / f"{name}.parquet")).createOrReplaceTempView(name)
    else:
        import sedonadb

        connection = sedonadb.connect()
        for name in TABLES:
            connection.read_parquet(str(folder / f"{name}.parquet")).to_view(name)

    def run(query: str) -> pa.Table:
        if engine == "sparkgeo":
            return sg.sql(spark, query).toArrow()
        query = query.replace(f"ST_Collect(array_agg({DROPOFF}))", f"ST_Collect_Agg({DROPOFF})")
        return connection.sql(query).to_arrow_table()

    results = {}
    for name in names:
        for _ in range(2):
            started = time.perf_counter()
            answer = run(QUERIES[name])
            results[name] = time.perf_counter() - started, answer
        print(f"{engine} {name}: {results[name][0]:.2f} s", file=sys.stderr, flush=True)
    return results


def agree(a: pa.Table, b: pa.Table) -> bool:
    def numbers(column: pa.ChunkedArray) -> np.ndarray:
        if pa.types.is_temporal(column.type):
            return (
                np.array(column.to_numpy())
                .astype(
                    "timedelta64[ms]" if pa.types.is_duration(column.type) else "datetime64[ms]"
                )
                .astype(float)
            )
        return np.array(column.to_pylist(), float)

    def same(ours: pa.ChunkedArray, theirs: pa.ChunkedArray) -> bool:
        if isinstance(ours[0].as_py(), str):
            return ours.to_pylist() == theirs.to_pylist()
        # The engines round a mean of decimals or of durations at different digits.
        slack = (
            1.5
            if pa.types.is_duration(ours.type)
            else 1e-8
            if pa.types.is_decimal(ours.type)
            else 0
        )
        return np.allclose(numbers(ours), numbers(theirs), rtol=1e-9, atol=slack, equal_nan=True)

    return a.shape == b.shape and (not len(a) or all(map(same, a.columns, b.columns)))


def main() -> int:
    options = option_parser(__doc__, list(QUERIES)).parse_args()
    scale = options.points / 20_000_000
    folder = options.folder / f"spatialbench-{scale:g}-{options.seed}"
    in_new_process(make_tables, folder, scale, options.seed)
    ours, theirs = (
        in_new_process(run_queries, e, folder, options.only) for e in ("sparkgeo", "sedonadb")
    )
    verdicts = {name: agree(ours[name][1], theirs[name][1]) for name in options.only}
    print("query  sparkgeo s  SedonaDB s  speed-up  rows")
    for name, same in verdicts.items():
        (a, answer), (b, _) = ours[name], theirs[name]
        print(
            f"{name:<6}{a:>11.2f}{b:>12.2f}{b / a:>9.2f}x{len(answer):>6}  {'agree' if same else 'DIFFER'}"
        )
    a, b = (sum(seconds for seconds, _ in each.values()) for each in (ours, theirs))
    print(f"{'all':<6}{a:>11.2f}{b:>12.2f}{b / a:>9.2f}x")
    return 0 if all(verdicts.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
