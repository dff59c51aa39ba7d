"""Joins with a condition on time, visits and clusters."""

import sys

import numpy as np

from benchmarks.contest import Contest, in_sedonadb, main, read

IN_FORCE = "l.ts >= r.opens AND l.ts < r.closes"
MEETING = (
    "l.van < r.van AND l.ts BETWEEN r.ts - INTERVAL '60' SECOND AND r.ts + INTERVAL '60' SECOND"
)
VISIT_TOTALS = "count(*)", "sum(dwell_s)", "sum(fixes)", "sum(van * id)"


def fences(pickups: str, areas: str):
    import sparkgeo as sg

    pairs = sg.join(*read(pickups, areas), "within", condition=IN_FORCE)
    return sorted(pairs.groupBy("id_right").count().collect())


def fences_in_sedonadb(pickups: str, areas: str):
    on = f"ST_Within(l.geometry, r.geometry) AND {IN_FORCE}"
    return in_sedonadb(
        f"SELECT r.id, count(*) FROM l JOIN r ON {on} GROUP BY 1", l=pickups, r=areas
    )


def meetings(fixes: str):
    import sparkgeo as sg

    pairs = sg.join(*read(fixes, fixes), "dwithin", distance=50, unit="crs", condition=MEETING)
    return sorted(pairs.groupBy("van").count().collect())


def meetings_in_sedonadb(fixes: str):
    on = f"ST_DWithin(l.geometry, r.geometry, 50) AND {MEETING}"
    return in_sedonadb(f"SELECT l.van, count(*) FROM l JOIN r ON {on} GROUP BY 1", l=fixes, r=fixes)


def visits(fixes: str, zones: str):
    import sparkgeo as sg

    found = sg.visits(*read(fixes, zones), by="van", time="ts", max_gap=600, predicate="within")
    return found.selectExpr(*VISIT_TOTALS).first()


def visits_by_windows(fixes: str, zones: str):
    import sparkgeo as sg

    points, areas = read(fixes, zones)
    pairs = sg.join(points.select("van", "ts", "geometry"), areas, "within", how="left")
    pairs.select("van", "ts", "id").createOrReplaceTempView("pairs")
    found = pairs.sparkSession.sql("""
        WITH steps AS (SELECT *, dense_rank() OVER (PARTITION BY van ORDER BY ts) step FROM pairs),
        starts AS (
            SELECT *, CASE WHEN step = 1 + lag(step) OVER w
                AND ts <= lag(ts) OVER w + INTERVAL 10 MINUTES THEN 0 ELSE 1 END is_new
            FROM steps WHERE id IS NOT NULL WINDOW w AS (PARTITION BY van, id ORDER BY ts)),
        runs AS (SELECT *, sum(is_new) OVER (PARTITION BY van, id ORDER BY ts) run FROM starts)
        SELECT van, id, unix_seconds(max(ts)) - unix_seconds(min(ts)) dwell_s, count(*) fixes
        FROM runs GROUP BY van, id, run""")
    return found.selectExpr(*VISIT_TOTALS).first()


def clusters(pickups: str):
    """Return the numbers of noise points, and of the core points in each cluster, in order."""
    import sparkgeo as sg

    found = sg.cluster(*read(pickups), distance=20, unit="crs", min_points=10)
    counts = found.groupBy("cluster", "is_core").count().collect()
    noise = sum(count for label, _, count in counts if label is None)
    return [noise, *sorted(count for _, is_core, count in counts if is_core)]


def clusters_in_sklearn(pickups: str):
    import pyarrow.parquet as pq
    import shapely
    from sklearn.cluster import DBSCAN

    xy = shapely.get_coordinates(shapely.from_wkb(pq.read_table(pickups)["geometry"].to_numpy()))
    found = DBSCAN(20, min_samples=10, n_jobs=-1).fit(xy)
    cores = np.bincount(found.labels_[found.core_sample_indices_])
    return [(found.labels_ < 0).sum(), *sorted(cores)]


CONTESTS = {
    "fences": Contest(["timed_pickups", "fences"], [fences, fences_in_sedonadb], 10),
    "meetings": Contest(["projected_fixes"], [meetings, meetings_in_sedonadb], 10),
    "visits": Contest(["fixes", "taxi_zones"], [visits, visits_by_windows], 3),
    "clusters": Contest(["projected_pickups"], [clusters, clusters_in_sklearn], 3),
}

if __name__ == "__main__":
    sys.exit(main(__doc__, CONTESTS))
