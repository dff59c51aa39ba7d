"""A street network, as joins are given it."""

from dataclasses import dataclass

from sparkgeo.matching.road_graph import Graph
from sparkgeo.spark.broadcast import BroadcastValue


@dataclass(frozen=True, repr=False)
class Network:
    graph: BroadcastValue[Graph]
    nodes: int
    edges: int

    def __repr__(self) -> str:
        return f"a network of {self.nodes:,} nodes and {self.edges:,} edges"
