"""A made-up city, for the demo and the notebooks."""

from itertools import product
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import shapely

from sparkgeo.errors import InputError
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
