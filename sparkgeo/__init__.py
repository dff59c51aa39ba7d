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
    overlay,
    profile,
    read,
    tag,
    tessellate,
    union,
    visits,
    with_geometry,
    write,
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
    "overlay",
    "plot",
    "profile",
    "read",
    "register",
    "session",
    "sql",
    "tag",
    "tessellate",
    "to_geopandas",
    "union",
    "visits",
    "with_geometry",
    "write",
]
