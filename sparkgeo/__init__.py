"""Fast, exact spatial joins for Apache Spark."""

from sparkgeo.api import (
    aggregate,
    audit,
    cluster,
    dissolve,
    explain,
    filter,
    index,
    join,
    nearest,
    network,
    overlay,
    profile,
    read,
    sample,
    tag,
    tessellate,
    union,
    visits,
    with_geometry,
    write,
    zonal_stats,
)
from sparkgeo.errors import InputError
from sparkgeo.maps.drawing import explore, plot
from sparkgeo.maps.frames import from_geopandas, to_geopandas
from sparkgeo.spark.session import session
from sparkgeo.spatial_sql.runner import register
from sparkgeo.spatial_sql.statement import sql

__all__ = [
    "InputError",
    "aggregate",
    "audit",
    "cluster",
    "dissolve",
    "explain",
    "explore",
    "filter",
    "from_geopandas",
    "index",
    "join",
    "nearest",
    "network",
    "overlay",
    "plot",
    "profile",
    "read",
    "register",
    "sample",
    "session",
    "sql",
    "tag",
    "tessellate",
    "to_geopandas",
    "union",
    "visits",
    "with_geometry",
    "write",
    "zonal_stats",
]
