"""Fast, exact spatial joins for Apache Spark."""

import importlib
import threading
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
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

_HOMES = {
    "InputError": "errors",
    **dict.fromkeys(("explore", "plot"), "maps.drawing"),
    **dict.fromkeys(("from_geopandas", "to_geopandas"), "maps.frames"),
    "session": "spark.session",
    "register": "spatial_sql.runner",
    "sql": "spatial_sql.statement",
}
# PySpark breaks if two threads import it at once.
_importing = threading.RLock()


def __getattr__(name: str) -> Any:
    """Import on first use, since each new worker needs only part of the package."""
    if name not in (*__all__, "functions"):
        raise AttributeError(f"module 'sparkgeo' has no attribute {name!r}")
    with _importing:
        if name == "functions":
            return importlib.import_module("sparkgeo.functions")
        home = importlib.import_module(f"sparkgeo.{_HOMES.get(name, 'api')}")
    return globals().setdefault(name, getattr(home, name))


def __dir__() -> list[str]:
    return __all__
