"""What is timed. Every workload ends with a count, and for points a sum of fares, per right id."""

from typing import NamedTuple


class Workload(NamedTuple):
    """`call` is "aggregate", "count", "join", "filtered join", "sql" or "nearest".

    `target` is the speed-up aimed for.
    `distance` is in degrees, unless there is a `unit`. No peer runs those that have one.
    """

    left: str
    predicate: str
    right: str
    call: str
    target: float
    strategy: str = "auto"
    distance: float | None = None
    unit: str | None = None

    @property
    def has_fares(self) -> bool:
        return self.call in ("aggregate", "filtered join")


WORKLOADS = {
    "taxi": Workload("pickups", "within", "taxi_zones", "aggregate", 6),
    "zip": Workload("california_points", "within", "zip_areas", "aggregate", 14),
    "counties": Workload("us_points", "within", "counties", "aggregate", 10),
    "time_zones": Workload("world_points", "within", "time_zones", "aggregate", 7),
    "giants": Workload("world_points", "within", "giants", "aggregate", 4),
    "dataframe": Workload("pickups", "within", "taxi_zones", "filtered join", 2),
    "rows": Workload("pickups", "within", "taxi_zones", "join", 2),
    "sql": Workload("pickups", "within", "taxi_zones", "sql", 2),
    "polygons": Workload("buildings", "intersects", "zip_areas", "join", 3),
    "tracks": Workload("tracks", "intersects", "taxi_zones", "join", 3),
    "large": Workload("california_points", "within", "buildings", "join", 3),
    "partitioned": Workload("california_points", "within", "buildings", "join", 2, "partitioned"),
    "colocated": Workload("sorted_points", "within", "sorted_buildings", "join", 2, "partitioned"),
    "self": Workload("buildings", "intersects", "buildings", "join", 2),
    "near_points": Workload("visits", "dwithin", "homes", "join", 2, distance=0.0002),
    "near_shapes": Workload(
        "bench_trips", "dwithin", "bench_buildings", "count", 2, distance=0.0045
    ),
    "stations": Workload("pickups", "dwithin", "stations", "aggregate", 3, distance=0.001),
    "stations_m": Workload(
        "pickups", "dwithin", "stations", "aggregate", 0, distance=100, unit="m"
    ),
    "nearest": Workload("bench_trips", "knn", "bench_buildings", "nearest", 4),
    "nearest_m": Workload("bench_trips", "knn", "bench_buildings", "nearest", 0, unit="m"),
    "nearest_big": Workload(
        "bench_trips", "knn", "bench_buildings", "nearest", 0, "partitioned", unit="crs"
    ),
}

# Joined with strategy="partitioned", to see how evenly the tasks share the work.
SKEWED = {
    "dense": ("dense_points", "even_buildings"),
    "pile": ("piled_points", "even_buildings"),
    "giant": ("even_points", "buildings_and_giant"),
}

NEIGHBOURS = 5
FARE_FILTER = "fare > 3"
