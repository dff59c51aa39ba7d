"""Filters, geography, overlays, maps, rasters and street networks."""

import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pyarrow.parquet as pq
import shapely

from benchmarks.contest import Contest, in_sedonadb, main, read

STATS = ["count", "mean", "max"]
# It holds a quarter of the pickups.
BOX = (-74, 40.7, -73.97, 40.75)


def in_box(points: str):
    import sparkgeo as sg

    return [[sg.filter(*read(points), BOX).count()]]


def in_box_in_sedonadb(points: str):
    window = f"ST_SetSRID(ST_GeomFromText('{shapely.box(*BOX)}'), 4326)"
    return in_sedonadb(f"SELECT count(*) FROM l WHERE ST_Intersects(geometry, {window})", l=points)


def geography(points: str, countries: str):
    import sparkgeo as sg

    zones = sg.read(sg.session(), countries, edges="spherical")
    totals = sg.aggregate(*read(points), zones, predicate="within")
    return sorted(totals.where("count > 0").select("id", "count").collect())


def geography_in_sedonadb(points: str, countries: str):
    side = "(SELECT id, ST_GeogFromWKB(ST_AsBinary(geometry)) g FROM {0}) {0}".format
    query = (
        f"SELECT r.id, count(*) FROM {side('l')} JOIN {side('r')} ON ST_Within(l.g, r.g) GROUP BY 1"
    )
    return in_sedonadb(query, l=points, r=countries)


def difference(parcels: str, island: str):
    import sparkgeo as sg

    return shapely.area(
        sg.to_geopandas(sg.overlay(*read(parcels, island), "difference")).geometry
    ).sum()


def difference_in_geopandas(parcels: str, island: str):
    import geopandas

    left, right = map(geopandas.read_parquet, (parcels, island))
    return shapely.area(left.overlay(right, "difference").geometry).sum()


def plot(points: str):
    from matplotlib import pyplot

    import sparkgeo as sg

    title = sg.plot(*read(points), "fare").get_title()
    pyplot.close()
    return int(title.split()[0].replace(",", ""))


def group_by(points: str):
    import sparkgeo as sg

    rows = (
        sg.session()
        .read.parquet(points)
        .selectExpr("floor(lon * 500) x", "floor(lat * 500) y", "fare")
    )
    return sum(
        row["count(1)"]
        for row in rows.groupBy("x", "y").agg({"*": "count", "fare": "avg"}).collect()
    )


def zonal_stats(zones: str, raster: str):
    import sparkgeo as sg

    return sorted(sg.zonal_stats(*read(zones), raster, STATS).select("id", *STATS).collect())


def _extract(zones, raster: str):
    from exactextract import exact_extract

    found = exact_extract(f"{raster}/heights.tif", zones, STATS, include_cols="id", output="pandas")
    return found[["id", *STATS]].to_numpy(float).tolist()


def zonal_in_exactextract(zones: str, raster: str):
    import geopandas

    rows = geopandas.read_parquet(zones).to_crs(4326).sort_values("geometry")
    parts = [rows[start : start + 100] for start in range(0, len(rows), 100)]
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("fork")) as pool:
        return sorted(
            row for part in pool.map(_extract, parts, [raster] * len(parts)) for row in part
        )


def nearest_by_road(streets: str, homes: str, depots: str):
    import sparkgeo as sg

    roads, *sides = read(streets, homes, depots)
    return sg.nearest(*sides, network=sg.network(roads)).selectExpr("avg(distance)").first()


def _graph(streets: str, homes: str, depots: str):
    """Return nodes in metres, edges, and the points. The peers snap points only to nodes."""
    import pyarrow as pa

    def places(path: str) -> np.ndarray:
        wkb = (
            pq.read_table(path, columns=["geometry"])["geometry"]
            .combine_chunks()
            .cast(pa.binary(21))
        )
        return np.frombuffer(wkb.buffers()[1], "5u1,2<f8")["f1"] * (78_440, 111_140)

    lines = shapely.from_wkb(pq.read_table(streets)["geometry"].to_numpy())
    xy, rows = shapely.get_coordinates(lines, return_index=True)
    nodes, numbers = np.unique((xy * (78_440, 111_140)).view(complex).ravel(), return_inverse=True)
    a, b = numbers[:-1][np.diff(rows) == 0], numbers[1:][np.diff(rows) == 0]
    return (
        nodes.view(float).reshape(-1, 2),
        (a, b, np.abs(nodes[a] - nodes[b])),
        places(homes),
        places(depots),
    )


def road_in_scipy(*paths: str):
    from scipy import sparse, spatial

    nodes, (a, b, lengths), homes, depots = _graph(*paths)
    tree, graph = spatial.cKDTree(nodes), sparse.csr_array((lengths, (a, b)), (len(nodes),) * 2)
    costs = sparse.csgraph.dijkstra(graph, False, tree.query(depots)[1], min_only=True)
    return [np.ma.masked_invalid(costs[tree.query(homes, workers=-1)[1]]).mean()]


def road_in_pandana(*paths: str):
    import pandana
    import pandas

    nodes, (a, b, lengths), homes, depots = _graph(*paths)
    network = pandana.Network(
        *map(pandas.Series, (*nodes.T, a, b)), pandas.DataFrame({"m": lengths})
    )
    network.set_pois("depots", 10_000, 1, *map(pandas.Series, depots.T))
    costs = network.nearest_pois(10_000, "depots")[1].to_numpy()
    found = costs[network.get_node_ids(*map(pandas.Series, homes.T))]
    return [found[found < 10_000].mean()]


CONTESTS = {
    "box": Contest(["pickups"], [in_box, in_box_in_sedonadb], 1),
    "geography": Contest(["few_world_points", "countries"], [geography, geography_in_sedonadb], 10),
    "difference": Contest(["parcels", "island"], [difference, difference_in_geopandas], 0),
    "plot": Contest(["xy_pickups"], [plot, group_by], 0.5),
    # exactextract keeps shares as floats.
    "zonal": Contest(["districts", "heights"], [zonal_stats, zonal_in_exactextract], 2, 1e-6),
    "network": Contest(
        ["streets", "addresses", "depots"],
        [nearest_by_road, road_in_scipy, road_in_pandana],
        2,
        0.02,
    ),
}

if __name__ == "__main__":
    sys.exit(main(__doc__, CONTESTS))
