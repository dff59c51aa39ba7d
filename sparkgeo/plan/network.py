"""A street network, as joins are given it."""

from concurrent.futures import Future
from dataclasses import dataclass

from sparkgeo.matching.road_graph import Graph
from sparkgeo.spark.broadcast import BroadcastValue


@dataclass(frozen=True, eq=False, repr=False)
class Network:
    """A Spark Connect client cannot open what it has broadcast, so it keeps the `graph` too."""

    graph: Graph
    shared: Future[BroadcastValue[Graph]]

    def __repr__(self) -> str:
        return f"a network of {len(self.graph.xyz):,} nodes and {len(self.graph.ends):,} edges"
