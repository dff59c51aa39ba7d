"""Seeded benchmark inputs, written once as GeoParquet that every engine reads."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pyproj
import shapely

SHARED = Path(os.environ.get("SPARKGEO_SHARED", Path(__file__).parents[2] / "shared")) / "data"
ROWS_PER_FILE = 2_500_000
ROWS_PER_GROUP = 250_000


@dataclass(frozen=True)
class Inputs:
    """Makes each table on first use. Every table has `id` and `geometry`; points add `fare`."""

    folder: Path
    points: int
    seed: int

    def path(self, name: str) -> Path:
        path = self.folder / f"{self.points}-{self.seed}" / name
        if not path.exists() and name in SORTED:
            import sparkgeo as sg

            sg.write(sg.read(sg.session(), self.path(SORTED[name])), path, cluster=True)
        if not path.exists():
            staging = path.with_suffix(".part")
            shutil.rmtree(staging, ignore_errors=True)
            staging.mkdir(parents=True)
            rng = np.random.default_rng([self.seed, *name.encode()])
            if name == "heights":
                write_heights(rng, 50 * self.points, staging / "heights.tif")
            else:
                write_parts(TABLES[name](rng, self.points), staging)
            staging.rename(path)
        return path

    def linked(self, name: str, rows: int) -> Path:
        """Return a larger table, whose files are hard links to this one's, repeated."""
        files, path = sorted(self.path(name).iterdir()), self.path(name).with_name(f"{name}-{rows}")
        shutil.rmtree(path, ignore_errors=True)
        path.mkdir()
        for at in range(rows * len(files) // self.points):
            (path / f"part-{at:05}.parquet").hardlink_to(files[at % len(files)])
        return path


def write_parts(table: pa.Table, folder: Path) -> None:
    for start in range(0, len(table), ROWS_PER_FILE):
        part = folder / f"part-{start // ROWS_PER_FILE:04}.parquet"
        pq.write_table(table.slice(start, ROWS_PER_FILE), part, ROWS_PER_GROUP)


def write_heights(rng: np.random.Generator, pixels: int, path: Path) -> None:
    """Rough hills over the United States, compressed as an elevation COG is."""
    import rasterio

    height = int((pixels * 26 / 59) ** 0.5)
    width = pixels // height
    place = {
        "crs": 4326,
        "transform": rasterio.transform.from_bounds(-125, 24, -66, 50, width, height),
    }
    layout = {
        "tiled": True,
        "blockxsize": 512,
        "blockysize": 512,
        "compress": "deflate",
        "predictor": 2,
        "zlevel": 1,
    }
    ridges, roughness = (rng.normal(0, 3, n).cumsum().astype(np.int16) for n in (width, height))
    noise = rng.integers(0, 4, (512, width), np.int16)
    with rasterio.open(
        path,
        "w",
        "GTiff",
        width,
        height,
        1,
        dtype="int16",
        nodata=-32768,
        num_threads=2,
        **place,
        **layout,
    ) as file:
        for top in range(0, height, 512):
            rows = 2000 + ridges + roughness[top : top + 512, None] + noise[: height - top]
            file.write(rows, 1, window=((top, top + len(rows)), (0, width)))


def geoparquet(geometry: pa.ChunkedArray, types: list[str], **columns: np.ndarray) -> pa.Table:
    table = pa.table({"id": np.arange(len(geometry)), **columns, "geometry": geometry})
    column = {"encoding": "WKB", "geometry_types": types}
    geo = {"version": "1.1.0", "primary_column": "geometry", "columns": {"geometry": column}}
    return table.replace_schema_metadata({"geo": json.dumps(geo)})


def layer(shapes: np.ndarray) -> pa.Table:
    return geoparquet(pa.chunked_array([shapely.to_wkb(shapes)], pa.binary()), [])


def real_layer(file: str) -> pa.Table:
    return geoparquet(pq.read_table(SHARED / file)["geometry"], ["Polygon", "MultiPolygon"])


def point_table(rng: np.random.Generator, xy: np.ndarray) -> pa.Table:
    records = np.empty(len(xy), [("order", "u1"), ("type", "<u4"), ("xy", "<f8", 2)])
    records["order"], records["type"], records["xy"] = 1, 1, xy
    fixed = pa.Array.from_buffers(pa.binary(21), len(xy), [None, pa.py_buffer(records)])
    parts = [fixed.slice(i, ROWS_PER_FILE) for i in range(0, len(xy), ROWS_PER_FILE)]
    wkb = pa.chunked_array([pa.concat_arrays([part]).cast(pa.binary()) for part in parts])
    return geoparquet(wkb, ["Point"], fare=rng.gamma(2.5, 5, len(xy)).round(2))


def trip_table(rng: np.random.Generator, count: int) -> pa.Table:
    """Pickups, with how each was paid and where it ended."""
    pay = pa.array(["card", "cash", "app"]).take(rng.choice(3, count, p=[0.7, 0.25, 0.05]))
    table = point_table(rng, pickups(rng, count)).append_column("pay", pay)
    return table.append_column("dropoff", point_table(rng, pickups(rng, count))["geometry"])


def xy_table(rng: np.random.Generator, xy: np.ndarray) -> pa.Table:
    columns = {"fare": rng.gamma(2.5, 5, len(xy)).round(2), "kind": rng.integers(0, 4, len(xy))}
    return pa.table(columns | {"lon": xy[:, 0], "lat": xy[:, 1]})


def widened(rng: np.random.Generator, table: pa.Table, columns: int) -> pa.Table:
    """Add `kind`, and then whole numbers, amounts and short text in turn."""
    table = table.append_column("kind", pa.array(rng.integers(0, 4, len(table))))
    numbers = rng.integers(0, 1000, len(table))
    text = pa.array([f"code {n}" for n in range(1000)]).take(numbers)
    fillers = [pa.array(numbers), pa.array(numbers / 100), text]
    for at in range(table.num_columns, columns):
        table = table.append_column(f"more{at}", fillers[at % 3])
    return table


def census_tracts() -> pa.Table:
    import geopandas

    tracts = geopandas.read_file(SHARED / "nyc/census_tracts_2010_2263").to_crs(4326)
    return layer(tracts.geometry.make_valid(method="structure").to_numpy())


def pickups(rng: np.random.Generator, count: int) -> np.ndarray:
    """The Uber pickups, drawn with replacement and moved by about 50 m."""
    table = pq.read_table(SHARED / "nyc/uber_pickups_2014_04.parquet")
    xy = np.column_stack([table["lon"], table["lat"]])
    return rng.choice(xy, count) + rng.normal(0, 0.0005, (count, 2))


def towns(**equal: str) -> tuple[np.ndarray, np.ndarray]:
    filters = [(name, "=", value) for name, value in equal.items()] or None
    table = pq.read_table(SHARED / "world/cities1000.parquet", filters=filters)
    return np.column_stack([table["longitude"], table["latitude"]]), table["population"].to_numpy()


def around_towns(rng: np.random.Generator, count: int, **equal: str) -> np.ndarray:
    """Towns drawn by population, with a spread of about 5 km."""
    xy, population = towns(**equal)
    weights = np.maximum(population, 1000)
    return rng.choice(xy, count, p=weights / weights.sum()) + rng.normal(0, 0.05, (count, 2))


def districts(rng: np.random.Generator, count: int, step: float) -> np.ndarray:
    """Voronoi cells of US towns, with winding borders that have a vertex every `step` degrees."""
    frame = shapely.box(-125, 24, -66, 50)
    xy = np.unique(towns(countrycode="US")[0], axis=0)
    xy = xy[shapely.contains_xy(frame, xy)]
    seeds = rng.choice(xy, min(count, len(xy)), replace=False)
    if extra := count - len(seeds):
        seeds = np.vstack([seeds, rng.choice(xy, extra) + rng.normal(0, 0.1, (extra, 2))])
    cells = shapely.get_parts(shapely.voronoi_polygons(shapely.multipoints(seeds), extend_to=frame))
    dense = shapely.segmentize(shapely.intersection(cells, frame), step)
    return shapely.transform(dense, lambda c: c + 0.008 * np.sin(c[:, ::-1] * 70))


def coast(
    rng: np.random.Generator, x: float, y: float, size: float, vertices: int
) -> shapely.Polygon:
    """An island with a fractal shore."""
    angle = np.linspace(0, 2 * np.pi, vertices, endpoint=False)
    frequency = np.arange(1, vertices // 2 + 1)
    shore = np.fft.irfft(np.r_[0, np.exp(2j * np.pi * rng.random(len(frequency))) / frequency**1.3])
    radius = size * (1 + 0.35 * shore / np.abs(shore).max())
    return shapely.Polygon(np.c_[x + radius * np.cos(angle), y + radius * np.sin(angle)])


def giants(rng: np.random.Generator) -> np.ndarray:
    centres = [(-95, 38), (-58, -15), (15, 48), (22, -5), (100, 28)]
    return np.array([coast(rng, x, y, 22, 200_000) for x, y in centres])


def buildings(rng: np.random.Generator, centres: np.ndarray, radius: float) -> np.ndarray:
    """Convex footprints of four to eight corners."""
    corners = rng.integers(4, 9, len(centres))
    owner = np.repeat(np.arange(len(centres)), corners)
    place = np.arange(len(owner)) - (np.cumsum(corners) - corners)[owner]
    angle = 2 * np.pi * (place / corners[owner] + rng.random(len(centres))[owner])
    reach = radius * rng.uniform(0.5, 1.5, len(centres))[owner, None]
    xy = centres[owner] + reach * np.column_stack([np.cos(angle), np.sin(angle)])
    return shapely.polygons(shapely.linearrings(xy, indices=owner))


def tracks(rng: np.random.Generator, count: int) -> np.ndarray:
    """Ten fixes about 100 m apart, from each pickup."""
    heading = rng.normal(0, 0.0006, (count, 1, 2))
    steps = heading + rng.normal(0, 0.0004, (count, 10, 2))
    return shapely.linestrings(pickups(rng, count)[:, None] + steps.cumsum(axis=1))


def moments(seconds: np.ndarray) -> pa.Array:
    return pa.array((1_700_000_000 + seconds.astype(np.int64)) * 10**6, pa.timestamp("us", "UTC"))


def timed_pickups(rng: np.random.Generator, count: int) -> pa.Table:
    """Over 1,000 hours."""
    times = moments(rng.uniform(0, 3_600_000, count))
    return point_table(rng, pickups(rng, count)).append_column("ts", times)


def fences(rng: np.random.Generator, count: int) -> pa.Table:
    """About 1 km across, where the pickups are, each for half an hour."""
    shapes = shapely.buffer(shapely.points(pickups(rng, count)), rng.uniform(0.002, 0.008, count))
    opens = rng.uniform(0, 3_600_000, count)
    table = layer(shapes).append_column("opens", moments(opens))
    return table.append_column("closes", moments(opens + 1800))


def fixes(rng: np.random.Generator, count: int) -> pa.Table:
    """Shifts of 1,000 fixes, 30 s apart, over 30 days, in no order."""
    vans = max(count // 1000, 1)
    stops = pickups(rng, vans * 21).reshape(vans, 21, 1, 2)
    ways = stops[:, :-1] + np.diff(stops, axis=1) * np.linspace(0, 1.5, 50).clip(0, 1)[:, None]
    seconds = rng.uniform(0, 30 * 86_400, (vans, 1)) + np.arange(1000) * 30
    order = rng.permutation(vans * 1000)
    xy = ways.reshape(-1, 2)[order] + rng.normal(0, 0.0001, (len(order), 2))
    table = point_table(rng, xy).append_column("van", pa.array(order // 1000))
    return table.append_column("ts", moments(seconds.ravel()[order]))


def in_metres(table: pa.Table) -> pa.Table:
    """Move points in New York to its UTM zone."""
    xy = shapely.get_coordinates(shapely.from_wkb(table["geometry"].to_numpy()))
    xy = np.column_stack(pyproj.Transformer.from_crs(4326, 32618, always_xy=True).transform(*xy.T))
    moved = point_table(np.random.default_rng(0), xy)["geometry"]
    geo = json.loads(table.schema.metadata[b"geo"])
    geo["columns"]["geometry"]["crs"] = pyproj.CRS(32618).to_json_dict()
    table = table.drop_columns("geometry").append_column("geometry", moved)
    return table.replace_schema_metadata({"geo": json.dumps(geo)})


def streets(rng: np.random.Generator, edges: int) -> np.ndarray:
    """A town of 0.8 by 0.6 degrees. Each street is four blocks long, and a tenth are missing."""
    side = int((edges / 1.8) ** 0.5) // 4 * 4 + 1
    corners = (np.dstack(np.indices((side, side))) + rng.normal(0, 0.2, (side, side, 2))) / side
    blocks = np.arange(0, side - 1, 4)[:, None] + np.arange(5)
    lines = np.vstack(
        [grid[:, blocks].reshape(-1, 5, 2) for grid in (corners, corners.swapaxes(0, 1))]
    )
    return shapely.linestrings(in_town(rng.permutation(lines)[: edges // 4]))


def in_town(shares: np.ndarray) -> np.ndarray:
    return shares * (0.8, 0.6) + (10, 45)


def on_a_shore(rng: np.random.Generator) -> np.ndarray:
    """Parcels along the border of `island`."""
    centres = rng.choice(shapely.get_coordinates(island()), 2000)
    return shapely.buffer(shapely.points(centres), 0.01)


def island() -> shapely.Polygon:
    return coast(np.random.default_rng(0), 5, 45, 3, 200_000)


def evenly(rng: np.random.Generator, count: int) -> np.ndarray:
    return rng.uniform([0, 40], [10, 50], (count, 2))


def crowded(rng: np.random.Generator, count: int, share: float, area: float) -> np.ndarray:
    """Even points, with a share of them moved into a square that has this part of the area."""
    xy, moved = evenly(rng, count), rng.random(count) < share
    xy[moved] = np.array([3.3, 46.1]) + rng.uniform(0, 10 * np.sqrt(area), (moved.sum(), 2))
    return xy


def with_giant(rng: np.random.Generator, count: int) -> np.ndarray:
    return np.append(buildings(rng, evenly(rng, count), 0.002), coast(rng, 5, 45, 3.5, 1_000_000))


def california(rng: np.random.Generator, count: int) -> np.ndarray:
    return around_towns(rng, count, countrycode="US", admin1code="CA")


def spatialbench(table: str, scale: float) -> pa.Table:
    with tempfile.TemporaryDirectory() as folder:
        generator = Path(sys.executable).with_name("spatialbench-cli")
        subprocess.run([generator, "-s", str(scale), "-T", table, "-o", folder], check=True)
        return pq.read_table(Path(folder, f"{table}.parquet"))


def spatialbench_layer(table: str, column: str, points: int) -> pa.Table:
    """Scale 1 goes with the usual 20 million points. Its generator takes no seed."""
    geometry = spatialbench(table, points / 20_000_000)[column].cast(pa.binary())
    if table == "building":
        # A few lie past 180 degrees, which only sparkgeo takes to be on the map's other side.
        geometry = geometry.filter(
            shapely.bounds(shapely.from_wkb(geometry.to_numpy()))[:, 2] < 180
        )
    return geoparquet(geometry, ["Point" if table == "trip" else "Polygon"])


# Tables as `sg.write` clusters them.
SORTED = {"sorted_points": "california_points", "sorted_buildings": "buildings"}
TABLES: dict[str, Callable[[np.random.Generator, int], pa.Table]] = {
    "pickups": lambda rng, n: point_table(rng, pickups(rng, n)),
    "trips": trip_table,
    "timed_pickups": lambda rng, n: timed_pickups(rng, n // 4),
    "fences": lambda rng, n: fences(rng, 20_000),
    "fixes": fixes,
    "few_world_points": lambda rng, n: point_table(rng, around_towns(rng, n // 8)),
    "countries": lambda rng, n: real_layer("world/countries_ne50m.parquet"),
    "districts": lambda rng, n: layer(districts(rng, 2000, 0.0035)),
    "streets": lambda rng, n: layer(streets(rng, n // 20)),
    "addresses": lambda rng, n: point_table(rng, in_town(rng.beta(2, 2, (n // 4, 2)))),
    "depots": lambda rng, n: layer(shapely.points(in_town(rng.random((1000, 2))))),
    "parcels": lambda rng, n: layer(on_a_shore(rng)),
    "island": lambda rng, n: layer(np.array([island()])),
    "projected_fixes": lambda rng, n: in_metres(fixes(rng, n // 2)),
    "projected_pickups": lambda rng, n: in_metres(point_table(rng, pickups(rng, n // 10))),
    "california_points": lambda rng, n: point_table(rng, california(rng, n)),
    "homes": lambda rng, n: point_table(rng, california(rng, n // 2)),
    "visits": lambda rng, n: point_table(rng, california(rng, n // 2)),
    "time_zones": lambda rng, n: real_layer("world/time_zones_ne10m.parquet"),
    "us_points": lambda rng, n: point_table(rng, around_towns(rng, n, countrycode="US")),
    "world_points": lambda rng, n: point_table(rng, around_towns(rng, n)),
    "even_points": lambda rng, n: point_table(rng, evenly(rng, n)),
    "dense_points": lambda rng, n: point_table(rng, crowded(rng, n, 0.9, 0.001)),
    "piled_points": lambda rng, n: point_table(rng, crowded(rng, n, 0.5, 0)),
    "taxi_zones": lambda rng, n: real_layer("nyc/taxi_zones.parquet"),
    "zip_areas": lambda rng, n: real_layer("us/zcta_2010_ca.parquet"),
    "counties": lambda rng, n: layer(districts(rng, 3000, 0.0035)),
    "us_zip_areas": lambda rng, n: layer(districts(rng, 33_000, 0.0015)),
    "tracts": lambda rng, n: census_tracts(),
    "wide_pickups": lambda rng, n: widened(rng, point_table(rng, pickups(rng, n)), 20),
    "narrow_pickups": lambda rng, n: widened(rng, point_table(rng, pickups(rng, n)), 4),
    "xy_pickups": lambda rng, n: xy_table(rng, pickups(rng, n)),
    "giants": lambda rng, n: layer(giants(rng)),
    "buildings": lambda rng, n: layer(buildings(rng, california(rng, n // 10), 0.00015)),
    "even_buildings": lambda rng, n: layer(buildings(rng, evenly(rng, n // 10), 0.002)),
    "buildings_and_giant": lambda rng, n: layer(with_giant(rng, n // 10)),
    "stations": lambda rng, n: layer(shapely.points(pickups(rng, 2000))),
    "bench_trips": lambda rng, n: spatialbench_layer("trip", "t_pickuploc", n),
    "bench_buildings": lambda rng, n: spatialbench_layer("building", "b_boundary", n),
    "tracks": lambda rng, n: layer(tracks(rng, n // 5)),
}
