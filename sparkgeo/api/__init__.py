"""The public functions. Each checks its arguments and builds a plan."""

from sparkgeo.api.audits import audit
from sparkgeo.api.cells import index, tessellate
from sparkgeo.api.clusters import cluster
from sparkgeo.api.filters import filter
from sparkgeo.api.geometry import with_geometry
from sparkgeo.api.joins import explain, join, nearest, profile, tag
from sparkgeo.api.networks import network
from sparkgeo.api.overlays import dissolve, overlay
from sparkgeo.api.rasters import sample, zonal_stats
from sparkgeo.api.reading import read
from sparkgeo.api.totals import aggregate
from sparkgeo.api.unions import union
from sparkgeo.api.visits import visits
from sparkgeo.api.writing import write

__all__ = [
    "aggregate",
    "audit",
    "cluster",
    "dissolve",
    "explain",
    "filter",
    "index",
    "join",
    "nearest",
    "network",
    "overlay",
    "profile",
    "read",
    "sample",
    "tag",
    "tessellate",
    "union",
    "visits",
    "with_geometry",
    "write",
    "zonal_stats",
]
