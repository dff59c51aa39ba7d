"""The main job on a made-up city: match pickups to zones, total the fares and draw a map."""

from pathlib import Path

import numpy as np
import shapely
from pyspark.sql import SparkSession

from sparkgeo.api.reading import read
from sparkgeo.api.totals import aggregate
from sparkgeo.arrays import Objects
from sparkgeo.samples import CENTRE, write_city

_TRIPS = 500_000
_PRINTED_ZONES = 15


def run_demo(spark: SparkSession, folder: Path) -> str:
    trips_file, zones_file = write_city(folder, _TRIPS)
    picture = folder / "fares_by_zone.png"
    trips, zones = read(spark, trips_file), read(spark, zones_file)
    totals = aggregate(trips, zones, {"fare_amount": "sum"}, predicate="within")
    rows = sorted(totals.fillna(0).collect(), key=lambda row: -row["fare_amount_sum"])

    _draw_map(
        shapely.from_wkb([bytes(row["geometry"]) for row in rows]),
        [row["fare_amount_sum"] for row in rows],
        picture,
    )
    lines = [f"{'zone':<16}{'trips':>9}{'fares':>14}"]
    lines += [
        f"{r['zone']:<16}{r['count']:>9,}{r['fare_amount_sum']:>14,.2f}"
        for r in rows[:_PRINTED_ZONES]
    ]
    matched = sum(row["count"] for row in rows)
    lines += [
        "",
        f"{matched:,} of {_TRIPS:,} pickups lie in the {len(rows)} zones.",
        f"Map: {picture}",
    ]
    return "\n".join(lines)


def _draw_map(zones: Objects, fares: list[float], picture: Path) -> None:
    from matplotlib.collections import PolyCollection
    from matplotlib.figure import Figure

    parts, owners = shapely.get_parts(zones, return_index=True)
    outlines = [shapely.get_coordinates(part.exterior) for part in parts]
    patches = PolyCollection(
        outlines,
        array=np.array(fares)[owners] / 1000,
        cmap="YlOrRd",
        edgecolors="0.35",
        linewidths=0.5,
    )
    figure = Figure(figsize=(8, 5.6), layout="constrained")
    axes = figure.subplots()
    axes.add_collection(patches)
    axes.autoscale()
    axes.set(
        title="Taxi fares by pickup zone (generated data)",
        aspect=1 / np.cos(np.radians(CENTRE[1])),
    )
    axes.set_axis_off()
    figure.colorbar(patches, label="total fares, thousands", shrink=0.7)
    figure.savefig(picture, dpi=110)
