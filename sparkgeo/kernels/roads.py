"""A street network as flat arrays: Dijkstra's search along it."""

from typing import NamedTuple

import numpy as np

from sparkgeo.arrays import Flags, Floats, Integers
from sparkgeo.kernels.box_tree import OVERFLOW
from sparkgeo.kernels.jit import helper, kernel
from sparkgeo.kernels.snapping import Snaps

# Sums of the same costs in another order differ by less than this share.
_ROUNDING = 1 + 1e-12


class Ways(NamedTuple):
    """Edge e joins the nodes `ends[e]`. Leaving its end i costs `costs[e, i ^ backward]`.

    That is infinite against a one-way street. Node n is the ends `arcs[first[n] : first[n + 1]]`,
    each numbered 2e + i.
    """

    ends: Integers
    first: Integers
    arcs: Integers
    costs: Floats
    backward: int


class Labels(NamedTuple):
    """Node or edge n has the items `item[first[n] : first[n + 1]]`, each with a cost or a share."""

    first: Integers
    item: Integers
    value: Floats


class Scratch(NamedTuple):
    """A heap, each node's least cost so far, and the nodes that have one."""

    keys: Floats
    members: Integers
    best: Floats
    seen: Integers

    @classmethod
    def of(cls, ways: Ways, items: int) -> "Scratch":
        room, nodes = len(ways.arcs) + 2 * items + 2, len(ways.first) - 1
        return cls(
            np.empty(room),
            np.empty(room, np.int32),
            np.full(nodes, np.inf),
            np.empty(nodes, np.int32),
        )


@helper
def _before(heap: Scratch, at: int, key: float, member: int) -> bool:
    return bool((heap.keys[at] < key) | ((heap.keys[at] == key) & (heap.members[at] < member)))


@helper
def _push(heap: Scratch, size: int, key: float, member: int) -> int:
    at = size
    while at and not _before(heap, (at - 1) >> 1, key, member):
        heap.keys[at], heap.members[at] = heap.keys[(at - 1) >> 1], heap.members[(at - 1) >> 1]
        at = (at - 1) >> 1
    heap.keys[at], heap.members[at] = key, member
    return size + 1


@helper
def _pop(heap: Scratch, size: int) -> int:
    """The gap sinks to a leaf with no branch to mistake, and the last entry rises from there."""
    size, at = size - 1, 0
    key, member = heap.keys[size], heap.members[size]
    while 2 * at + 1 < size:
        child = 2 * at + 1
        child += _before(heap, child + 1, heap.keys[child], heap.members[child]) & (
            child + 1 < size
        )
        heap.keys[at], heap.members[at], at = heap.keys[child], heap.members[child], child
    _push(heap, at, key, member)
    return size


@helper
def _along(ways: Ways, edge: int, start: float, stop: float) -> float:
    """Return the cost between two places on one edge."""
    if start == stop:
        return 0.0
    return float(abs(stop - start) * ways.costs[edge, int(stop < start) ^ ways.backward])


@helper
def _set_out(ways: Ways, edge: int, share: float, scratch: Scratch, size: int) -> int:
    for end in range(2):
        cost = _along(ways, edge, share, float(end))
        if cost < np.inf:
            size = _push(scratch, size, cost, ways.ends[edge, end])
    return size


@helper
def _explore(
    ways: Ways, scratch: Scratch, size: int, limit: float, bounds: Floats
) -> tuple[int, bool]:
    """Settle the nodes in reach of the heap's. Return their count, and whether `limit` ended it.

    A node is not entered at a cost above the last of its `bounds`, if there are any.
    """
    count = 0
    while size and scratch.keys[0] <= limit:
        cost, node = scratch.keys[0], scratch.members[0]
        size = _pop(scratch, size)
        if scratch.best[node] <= cost:
            continue
        if len(bounds) and cost > bounds[node, bounds.shape[1] - 1] * _ROUNDING:
            continue
        scratch.best[node], scratch.seen[count], count = cost, node, count + 1
        for at in range(ways.first[node], ways.first[node + 1]):
            edge, end = ways.arcs[at] >> 1, ways.arcs[at] & 1
            other, further = ways.ends[edge, end ^ 1], cost + ways.costs[edge, end ^ ways.backward]
            if further < scratch.best[other]:
                size = _push(scratch, size, further, other)
    return count, size > 0


def reach_from_any(ways: Ways, items: Snaps) -> Floats:
    """Return each node's cost from the nearest item."""
    best, some = np.full(len(ways.first) - 1, np.inf), ways.costs[:: len(ways.costs) // 999 + 1]
    step = float(np.median(some.min(axis=1)))
    _spread(ways, items, step, best, np.empty((2, len(best)), np.int32), np.zeros(len(best), bool))
    return best


@kernel
def _spread(
    ways: Ways, items: Snaps, step: float, best: Floats, fronts: Integers, waits: Flags
) -> None:
    """Pass on the costs of the whole front's cheapest nodes at once, as in delta-stepping.

    With so wide a front, a heap would take three times as long. The order affects only speed.
    """
    size, turn, width, least = 0, 0, step, 0.0
    for item in range(len(items.edge)):
        for end in range(2 * (items.edge[item] >= 0)):
            cost = _along(ways, items.edge[item], items.share[item], float(end))
            size = _lower(best, waits, fronts[0], size, ways.ends[items.edge[item], end], cost)
    while size:
        front, later, kept, passed = fronts[turn], fronts[1 - turn], 0, 0
        limit, least = least + width, np.inf
        for node in front[:size]:
            cost = best[node]
            if cost > limit:
                later[kept], kept, least = node, kept + 1, min(least, cost)
                continue
            waits[node], passed = False, passed + 1
            for arc in ways.arcs[ways.first[node] : ways.first[node + 1]]:
                other = ways.ends[arc >> 1, arc & 1 ^ 1]
                further = cost + ways.costs[arc >> 1, arc & 1 ^ ways.backward]
                least = min(least, further) if further < best[other] else least
                kept = _lower(best, waits, later, kept, other, further)
        # A round costs as much as the front is long, so it must move a fair share of it.
        width = 2 * width + 1e-9 if 8 * passed < size else max(width / 2, step)
        size, turn = kept, 1 - turn


@helper
def _lower(best: Floats, waits: Flags, front: Integers, size: int, node: int, cost: float) -> int:
    if cost < best[node]:
        if not waits[node]:
            front[size], size = node, size + 1
        best[node], waits[node] = cost, True
    return size


@kernel
def label_nodes(
    ways: Ways,
    items: Snaps,
    order: Integers,
    limits: Floats,
    bounds: Floats,
    scratch: Scratch,
    out: Labels,
) -> int:
    """List (node, item, cost) for all in each item's reach. Return the count, or OVERFLOW.

    Over one column of `bounds` keep each node's least costs, so that others go no farther.
    """
    found = 0
    for item in order:
        size = _set_out(ways, items.edge[item], items.share[item], scratch, 0)
        count = _explore(ways, scratch, size, limits[item], bounds)[0]
        if found + count > len(out.item):
            return OVERFLOW
        for node in scratch.seen[:count]:
            cost, scratch.best[node] = scratch.best[node], np.inf
            out.first[found], out.item[found], out.value[found], found = node, item, cost, found + 1
            for at in range(bounds.shape[1] if bounds.shape[1] > 1 else 0):
                if cost < bounds[node, at]:
                    bounds[node, at], cost = cost, bounds[node, at]
    return found


class Targets(NamedTuple):
    """With `explores`, nodes list only the items on their own edges, and each probe searches."""

    at_nodes: Labels
    on_edges: Labels
    explores: bool


class Found(NamedTuple):
    """Pairs with their costs, and for each probe whether its limit cut its search short."""

    probe: Integers
    item: Integers
    cost: Floats
    is_cut: Flags


@helper
def _offer(best: Floats, met: Integers, count: int, item: int, cost: float, limit: float) -> int:
    if cost <= limit and cost < best[item]:
        if best[item] == np.inf:
            met[count], count = item, count + 1
        best[item] = cost
    return count


@kernel
def find_along(
    ways: Ways,
    targets: Targets,
    probes: Snaps,
    limits: Floats,
    start: int,
    k: int,
    all_ties: bool,
    scratch: Scratch,
    best: Floats,
    met: Integers,
    no_bounds: Floats,
    out: Found,
) -> tuple[int, int]:
    """List each probe's k cheapest items in order, or if k is 0, all within its limit.

    Return the next probe and the count. `best` is infinite for every item, and is left so.
    """
    found, labels, beside = 0, targets.at_nodes, targets.on_edges
    for row in range(start, len(limits)):
        if found + len(best) > len(out.probe):
            return row, found
        edge, share, limit, count = probes.edge[row], probes.share[row], limits[row], 0
        out.is_cut[row] = False
        if edge < 0 or not limit >= 0:
            continue
        nodes = 2
        if targets.explores:
            size = _set_out(ways, edge, share, scratch, count)
            nodes, out.is_cut[row] = _explore(ways, scratch, size, limit, no_bounds)
        for n in range(nodes):
            if targets.explores:
                node = scratch.seen[n]
                cost, scratch.best[node] = scratch.best[node], np.inf
            else:
                node, cost = ways.ends[edge, n], _along(ways, edge, share, float(n))
            for at in range(labels.first[node], labels.first[node + 1]):
                out.is_cut[row] |= limit < cost + labels.value[at] < np.inf
                count = _offer(best, met, count, labels.item[at], cost + labels.value[at], limit)
        for at in range(beside.first[edge], beside.first[edge + 1]):
            cost = _along(ways, edge, share, beside.value[at])
            out.is_cut[row] |= limit < cost < np.inf
            count = _offer(best, met, count, beside.item[at], cost, limit)
        size, first = 0, found
        for item in met[:count]:
            if k:
                size = _push(scratch, size, best[item], item)
            else:
                out.probe[found], out.item[found], out.cost[found] = row, item, best[item]
                found += 1
            best[item] = np.inf
        while size and (found - first < k or (all_ties and scratch.keys[0] == out.cost[found - 1])):
            out.probe[found], out.item[found] = row, scratch.members[0]
            out.cost[found], found, size = scratch.keys[0], found + 1, _pop(scratch, size)
    return len(limits), found
