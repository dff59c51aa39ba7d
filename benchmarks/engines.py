"""Each engine's way to run a workload, from file paths to an Arrow table of id, count and fares."""

from collections.abc import Callable

import pyarrow as pa

from benchmarks.workloads import FARE_FILTER, NEIGHBOURS, Workload

Engine = Callable[[Workload, str, str], pa.Table]


def sparkgeo() -> Engine:
    from pyspark.sql import functions as F

    import sparkgeo as sg

    spark = sg.session()

    def run(workload: Workload, left: str, right: str) -> pa.Table:
        options = {"predicate": workload.predicate, "strategy": workload.strategy}
        zones = sg.read(spark, right)
        if workload.call == "nearest":
            trips, unit = sg.read(spark, left), workload.unit or "crs"
            near = sg.nearest(trips, zones, NEIGHBOURS, unit=unit, strategy=workload.strategy)
            return near.groupBy("id_right").agg(F.count("*"), F.sum("distance")).toArrow()
        if workload.distance:
            options |= {"distance": workload.distance, "unit": workload.unit or "crs"}
        if workload.call == "aggregate":
            totals = sg.aggregate(sg.read(spark, left), zones, {"fare": "sum"}, **options)
            return totals.select("id", "count", "fare_sum").toArrow()
        if workload.call == "count":
            totals = sg.aggregate(sg.read(spark, left), zones, **options)
            return totals.select("id", "count").toArrow()
        if workload.call == "sql":
            sg.read(spark, left).createOrReplaceTempView("features")
            zones.createOrReplaceTempView("zones")
            return sg.sql(spark, query(workload, "features", "zones")).toArrow()
        if workload.call == "filtered join":
            features = spark.read.parquet(left).where(FARE_FILTER)
            options["left_crs"] = "OGC:CRS84"
        else:
            features = sg.read(spark, left)
        totals = [F.count("*"), F.sum("fare")] if workload.has_fares else [F.count("*")]
        return sg.join(features, zones, **options).groupBy("id_right").agg(*totals).toArrow()

    return run


def query(workload: Workload, left: str, right: str) -> str:
    total = ", sum(a.fare)" if workload.has_fares else ""
    more = f", {workload.distance}" if workload.distance else ""
    if workload.call == "nearest":
        total, more = ", sum(ST_Distance(a.geometry, b.geometry))", f", {NEIGHBOURS}, false"
    return f"""
        SELECT b.id, count(*) {total}
        FROM {left} a JOIN {right} b ON ST_{workload.predicate}(a.geometry, b.geometry{more})
        {f"WHERE {FARE_FILTER}" if workload.call == "filtered join" else ""}
        GROUP BY b.id"""


def sedonadb() -> Engine:
    import sedonadb

    connection = sedonadb.connect()

    def run(workload: Workload, left: str, right: str) -> pa.Table:
        connection.read_parquet(f"{left}/").to_view("features", overwrite=True)
        connection.read_parquet(f"{right}/").to_view("zones", overwrite=True)
        return connection.sql(query(workload, "features", "zones")).to_arrow_table()

    return run


def pycanopy() -> Engine:
    import polars
    import pycanopy

    def run(workload: Workload, left: str, right: str) -> pa.Table:
        features, zones = (polars.read_parquet(f"{path}/*.parquet") for path in (left, right))
        x, y = pycanopy.wkb_points_to_xy(features["geometry"])
        points = features.drop("id", "geometry").with_columns(x=x, y=y)
        areas = pycanopy.SpatialFrame.from_wkb_polygons(zones, "geometry").lazy()
        totals = {"count": pycanopy.agg.count()}
        totals |= {"fares": pycanopy.agg.sum("fare")} if workload.has_fares else {}
        return areas.within_join(points, "x", "y").group_by("id").agg(**totals).to_arrow()

    return run


def can_run(peer: str, workload: Workload) -> bool:
    """No peer measures on the ground, and PyCanopy is timed on points in polygons."""
    is_plain = workload.predicate == "within" and workload.call != "filtered join"
    return not workload.unit and (peer != "pycanopy" or is_plain)


def duckdb() -> Engine:
    import duckdb
    from duckdb_extensions import import_extension

    import_extension("spatial")
    connection = duckdb.connect()
    connection.load_extension("spatial")

    def run(workload: Workload, left: str, right: str) -> pa.Table:
        connection.read_parquet(f"{left}/*.parquet").create_view("features")
        connection.read_parquet(f"{right}/*.parquet").create_view("zones")
        return pa.table(connection.sql(query(workload, "features", "zones")))

    return run


def geopandas() -> Engine:
    import geopandas

    def run(workload: Workload, left: str, right: str) -> pa.Table:
        features = geopandas.read_parquet(left)
        if workload.call == "filtered join":
            features = features.query(FARE_FILTER)
        groups = features.sjoin(
            geopandas.read_parquet(right), predicate=workload.predicate, distance=workload.distance
        ).groupby("id_right")
        totals = groups["fare"].agg(["size", "sum"]) if workload.has_fares else groups.size()
        return pa.Table.from_pandas(totals.reset_index().rename(columns=str))

    return run


ENGINES = {engine.__name__: engine for engine in (sparkgeo, sedonadb, pycanopy, duckdb, geopandas)}
