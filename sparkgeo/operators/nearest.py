"""Result rows of a nearest-neighbour join."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sparkgeo.batches import Batches, regroup
from sparkgeo.geometry.layer import Points
from sparkgeo.geometry.reprojection import move_points
from sparkgeo.kernels.neighbours import Neighbours
from sparkgeo.matching.neighbour_lists import ranks
from sparkgeo.matching.pairs import Pairs
from sparkgeo.matching.search import Query, Search
from sparkgeo.operators.join import KEY, JoinRows, Values

DISTANCE, RANK, CLOSEST = "distance", "rank", "closest_point"

_PLACE = "place"
_NEIGHBOURS_AT_A_TIME = 1 << 18


def _measures(query: Query, found: Neighbours) -> dict[str, pa.Array]:
    rule = query.near
    assert rule is not None
    columns = {
        DISTANCE: pa.array(found.distance / rule.metric.scale),
        RANK: pa.array(ranks(found, rule.all_ties), pa.int32()),
    }
    if rule.closest_points:
        plane = rule.metric.plane(query.probe.crs)
        columns[CLOSEST] = move_points(Points(found.x, found.y), plane, query.probe.crs).to_wkb()
    return columns


def neighbour_lists(search: Search, batch: pa.RecordBatch) -> Iterator[pa.Array]:
    """Yield, for each probe row in turn, a list of at most k structs of KEY and its measures."""
    assert search.near is not None and search.query.near is not None
    step = max(_NEIGHBOURS_AT_A_TIME // search.query.near.k, 1)
    for start in range(0, len(batch), step):
        part, places, members = batch[start : start + step], [], []
        part = part.append_column(_PLACE, pa.array(np.arange(len(part))))
        for rows, found in search.near.search_along_curve(part):
            places.append(rows[_PLACE].to_numpy()[found.probe])
            columns = {KEY: found.indexed.copy(), **_measures(search.query, found)}
            members.append(pa.record_batch(columns).to_struct_array())
        owners = np.concatenate(places)
        offsets, order = Pairs(owners, np.arange(len(owners))).by_probe(len(part))
        yield pa.ListArray.from_arrays(offsets, pa.concat_arrays(members).take(order))


@dataclass(frozen=True)
class NearestRows(JoinRows):
    def __call__(self, search: Search, batches: Batches) -> Batches:
        query = search.query
        assert search.near is not None
        indexed = Values(search.rows, query.indexed.values, self.schema)
        for batch in regroup(batches):
            for rows, found in search.near.search_along_curve(batch):
                probe = Values(rows, query.probe.values, self.schema)
                more = _measures(query, found)
                yield from self._rows((probe, found.probe), (indexed, found.indexed), **more)
                if self.keep.probe:
                    alone = np.delete(np.arange(len(rows)), found.probe)
                    yield from self._rows((probe, alone))
