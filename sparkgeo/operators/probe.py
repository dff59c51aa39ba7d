"""A broadcast join as one step of a task's pass over its batches."""

from collections.abc import Callable
from dataclasses import dataclass

from sparkgeo.batches import Batches
from sparkgeo.matching.indexing import IndexedRows
from sparkgeo.matching.search import Operator, Query, Search


@dataclass(frozen=True)
class Probe:
    query: Query
    open_index: Callable[[], IndexedRows]
    operator: Operator

    def __call__(self, batches: Batches) -> Batches:
        search = Search(self.query, self.open_index())
        yield from self.operator(search, batches)
        search.report()
