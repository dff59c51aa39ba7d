"""A made-up city, for the demo and the notebooks."""

from itertools import product
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import shapely

from sparkgeo.errors import InputError, extra_module
from sparkgeo.geometry.crs import LON_LAT
from sparkgeo.geometry.layer import shapely_to_wkb
from sparkgeo.schema.geometry_type import GeometryType
from sparkgeo.sources.geo_metadata import geo_json

CENTRE = np.array([-73.97, 40.74])
_PREFIXES = ("North", "South", "East", "West", "Upper", "Lower", "Old", "New")
_PLACES = ("Harbour", "Market", "Park", "Hill", "Bridge", "Mill", "Gate", "Field", "Quay", "Square")


def write_city(folder: Path, trips: int = 500_000) -> tuple[Path, Path]:
    """Write taxi trips and 80 zones, the same each time, and return the two files."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"cannot make the folder {folder}: {error.strerror}. Choose another with -o."
        ) from None
    trips_file, zones_file = folder / "demo_trips.parquet", folder / "demo_zones.parquet"
    random = np.random.default_rng(7)
    names = [" ".join(words) for words in product(_PREFIXES, _PLACES)]
    angle = np.linspace(0, 2 * np.pi, 400, endpoint=False)
    radius = (
        0.085
        + 0.012 * np.sin(3 * angle)
        + 0.006 * np.sin(7 * angle + 1)
        + 0.002 * np.sin(23 * angle)
    )
    coast = shapely.Polygon(
        CENTRE + np.column_stack([1.3 * np.cos(angle), np.sin(angle)]) * radius[:, None]
    )
    seeds = CENTRE + random.normal(0, 0.04, (4 * len(names), 2))
    seeds = seeds[shapely.contains_xy(coast, seeds)][: len(names)]
    cells = shapely.get_parts(shapely.voronoi_polygons(shapely.multipoints(seeds), extend_to=coast))
    zones = pa.table(
        {
            "zone": random.permutation(names),
            "geometry": shapely_to_wkb(shapely.intersection(cells, coast)),
        }
    )
    pq.write_table(
        zones.replace_schema_metadata({"geo": geo_json({"geometry": GeometryType(LON_LAT)})}),
        zones_file,
    )

    hubs = CENTRE + np.array([[0, 0], [0.01, 0.015], [-0.05, -0.03], [0.07, 0.03]])
    hub = random.choice(len(hubs), trips, p=[0.45, 0.3, 0.15, 0.1])
    lon, lat = (hubs[hub] + random.laplace(0, 0.012, (trips, 2))).T
    fares = (3 + random.gamma(2, 5, trips)).round(2)
    days = np.datetime64("2024-05-01") + random.integers(0, 7, trips)
    pq.write_table(
        pa.table(
            {"pickup_longitude": lon, "pickup_latitude": lat, "fare_amount": fares, "day": days}
        ),
        trips_file,
    )
    return trips_file, zones_file


def write_fixes(folder: Path, count: int = 500_000) -> Path:
    """Write the fixes of vans that drive between the city's customers and wait at each."""
    random, vans = np.random.default_rng(8), max(count // 1000, 1)
    customers = CENTRE + random.normal(0, 0.03, (40, 2))
    stops = random.choice(customers, (vans, 21), p=random.dirichlet(np.ones(40)))[:, :, None]
    # Each leg is 50 fixes, of which the last are at the stop.
    progress = (np.linspace(0, 1, 50) * random.uniform(1.1, 2, (vans, 20, 1))).clip(0, 1)
    places = stops[:, :-1] + np.diff(stops, axis=1) * progress[..., None]
    lon, lat = (places.reshape(-1, 2) + random.normal(0, 0.0001, (vans * 1000, 2))).T
    seconds = random.integers(0, 7 * 86_400, (vans, 1)) + np.arange(1000) * 30
    times = pa.array(np.datetime64("2024-05-01", "us") + seconds.ravel() * np.timedelta64(1, "s"))
    rows = {"van": np.repeat(np.arange(vans), 1000), "ts": times, "lon": lon, "lat": lat}
    pq.write_table(pa.table(rows), path := folder / "demo_fixes.parquet")
    return path


def write_streets(folder: Path) -> Path:
    """Write a grid of streets, cut by a river with two bridges. A few avenues are one-way."""
    corners = CENTRE + (np.indices((81, 81)).transpose(1, 2, 0) - 40) * (0.003, 0.0025)
    north, east = (np.stack([g[:, :-1], g[:, 1:]], 2) for g in (corners, corners.swapaxes(0, 1)))
    is_cut = (np.arange(80) == 46) & ~np.isin(np.arange(81), (22, 55))[:, None]
    lines = shapely.linestrings(np.vstack([north.reshape(-1, 2, 2), east[~is_cut]]))
    avenue = np.arange(len(lines)) // 80
    rows = {
        "oneway": (avenue < 81) & (avenue % 10 == 3),
        "seconds": np.where((avenue < 81) & (avenue % 10 == 0), 15.0, 40.0),
        "geometry": shapely_to_wkb(lines),
    }
    metadata = {"geo": geo_json({"geometry": GeometryType(LON_LAT)})}
    pq.write_table(pa.table(rows, metadata=metadata), path := folder / "demo_streets.parquet")
    return path


def write_heights(folder: Path) -> Path:
    """Write the city's hills, in whole metres."""
    rasterio, (y, x) = extra_module("rasterio", "raster"), np.indices((400, 500)) / 100
    heights = (40 + 30 * np.sin(2 * x) * np.cos(1.5 * y) + 5 * x).astype(np.int16)
    place = rasterio.transform.from_origin(*CENTRE + np.array([-0.15, 0.12]), 0.0006, 0.0006)
    path = folder / "demo_heights.tif"
    with rasterio.open(path, "w", "GTiff", 500, 400, 1, "EPSG:4326", place, "int16") as file:
        file.write(heights, 1)
    return path
