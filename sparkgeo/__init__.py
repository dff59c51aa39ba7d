"""Fast, exact spatial joins for Apache Spark."""

from sparkgeo.api.audit import audit
from sparkgeo.api.cells import index, tessellate
from sparkgeo.api.geometry_columns import with_geometry
from sparkgeo.api.joins import aggregate, explain, filter, join, nearest, profile, tag
from sparkgeo.api.overlays import dissolve, overlay
from sparkgeo.api.read import read
from sparkgeo.api.union import union
from sparkgeo.errors import InputError
from sparkgeo.maps.drawing import explore, plot
from sparkgeo.maps.frames import from_geopandas, to_geopandas
from sparkgeo.sinks.write import write
from sparkgeo.spark.session import session
from sparkgeo.spatial_sql.runner import register
from sparkgeo.spatial_sql.statement import sql

__all__ = [
    "InputError",
    "aggregate",
    "audit",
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
    "with_geometry",
    "write",
]
