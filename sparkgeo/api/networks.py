"""`sg.network`: a graph of streets, to measure joins along."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import types as T

from sparkgeo.api.signatures import checked
from sparkgeo.batches import one_batch
from sparkgeo.errors import InputError
from sparkgeo.geometry.buffers import floats
from sparkgeo.geometry.layer import Layer
from sparkgeo.geometry.metric import Metric
from sparkgeo.matching.road_graph import MOST_EDGES, Graph, directions_of
from sparkgeo.plan.network import Network
from sparkgeo.plan.options import require_distance
from sparkgeo.planner.crs import require_measurable
from sparkgeo.planner.geometries import converted
from sparkgeo.planner.sampling import measure
from sparkgeo.planner.sides import side_of
from sparkgeo.spark.broadcast import broadcast
from sparkgeo.stages.collecting import collect

# WKB takes from 16 to 50 bytes an edge, and Arrow holds 2 GB of it in one piece.
_MOST_BYTES = 50 * MOST_EDGES


@checked
def network(
    roads: DataFrame, *, oneway: str | None = None, cost: str | None = None, max_snap_m: float = 500
) -> Network:
    """Return a graph of lines that connect at shared vertices, to pass to a join as `network=`.

    >>> sg.network(roads, oneway="oneway", cost="seconds")

    Args:
        oneway: A column that is true, "yes" or 1 where only a line's own direction is open, and
            -1 where only the other is.
        cost: A column of each whole line's cost, which `unit="cost"` then measures in.
        max_snap_m: A point farther than this from every line matches nothing.
    """
    require_distance("max_snap_m", max_snap_m, "m")
    side = side_of(roads, "roads")
    require_measurable(Metric("m"), side.crs, side.crs)
    if roads.isStreaming:
        raise InputError("sg.network takes a static DataFrame.")
    relation, names = side.relation, side.find("oneway", oneway)
    for name in side.find("cost", cost):
        if not isinstance(kind := relation.fields[name].dataType, T.NumericType):
            raise InputError(f"cost={cost!r} holds {kind.simpleString()}. Cast it to a number.")
        relation = relation.adding(cost=converted(relation.column(name), T.DoubleType()))
    side = side.over(relation).using(values=[*names, *["cost"] * (cost is not None)])
    size = measure(side, MOST_EDGES + 1)
    table = size.table
    if table is None and size.rows <= MOST_EDGES and size.geometry_bytes <= _MOST_BYTES:
        table = collect(relation, side.columns.names, 2 * _MOST_BYTES)
    if table is None:
        raise InputError(
            f"a network has at most {MOST_EDGES:,} edges between vertices, and these roads are "
            f"{size}. Filter them to a region, or to the larger roads."
        )
    rows = one_batch(table)
    lines = Layer.of(side.columns.reader.vertices(rows[side.columns.geometry]))
    costs = None if cost is None else floats(rows["cost"])
    if costs is not None and not (np.isfinite(costs) & (costs >= 0)).all():
        raise InputError(
            f"cost={cost!r} holds a null, negative or infinite value. Fill "
            "it, or filter out the road."
        )
    directions = directions_of(rows[names[0]]) if names else np.zeros(len(rows), int)
    graph = Graph.of(lines, side.crs or "", directions, costs, float(max_snap_m))
    sender = ThreadPoolExecutor(1)  # a join needs it only once its own search is done
    shared = sender.submit(broadcast, roads.sparkSession, graph)
    sender.shutdown(wait=False)
    return Network(graph, shared)
