"""How two valid shapes lie to each other, for pairs whose borders do not merely graze."""

from sparkgeo.arrays import Bytes, Flags, Integers
from sparkgeo.kernels.box_tree import Box, box_at, edge_box, leaf_box, meet, next_leaf
from sparkgeo.kernels.edge_tree import EdgeTree, leaf_range, locate
from sparkgeo.kernels.intrinsics import prefetch, trailing_zeros
from sparkgeo.kernels.jit import helper, kernel
from sparkgeo.kernels.segments import APART, BOUNDARY, CROSSING, INTERIOR, TOUCHING, edge_contact
from sparkgeo.kernels.shapes import AREA, LINES, POINT, Shapes

(
    DISJOINT,
    A_INSIDE,  # a lies in the interior of b, which is an area
    B_INSIDE,
    A_ON_BORDER,  # a is a point on the boundary of b, which is an area
    B_ON_BORDER,
    OVERLAP,  # two areas, each partly inside the other and partly outside
    CROSS,  # lines partly inside an area and partly outside
    CONTACT,  # they intersect; nothing more is known
    UNKNOWN,
) = RELATIONS = range(9)

_NO_EDGES_NEAR = -1
WITNESSES = 3


@kernel
def relate_pairs(
    a: Shapes,
    a_edges: EdgeTree,
    a_rows: Integers,
    b: Shapes,
    b_edges: EdgeTree,
    b_rows: Integers,
    any_contact_will_do: bool,
    starts_outside: Flags,
    relations: Bytes,
) -> None:
    """Fill in one of RELATIONS for each pair.

    `starts_outside` marks the shapes of a whose first vertex is known to be in none of its pairs.
    """
    for pair in range(len(relations)):
        i, j = a_rows[pair], b_rows[pair]
        _fetch_ahead(b, b_edges, b_rows, pair)
        # The shape with fewer edges is walked, and the other is searched.
        a_leaves = a_edges.first_leaf[i + 1] - a_edges.first_leaf[i]
        swap = a_leaves > b_edges.first_leaf[j + 1] - b_edges.first_leaf[j]
        if swap:
            relation = _relate(b, b_edges, j, a, a_edges, i, any_contact_will_do, 0)
            if A_INSIDE <= relation <= B_ON_BORDER:
                relation += 1 if relation in (A_INSIDE, A_ON_BORDER) else -1
        else:
            outside = 1 if starts_outside[i] else 0
            relation = _relate(a, a_edges, i, b, b_edges, j, any_contact_will_do, outside)
        relations[pair] = relation


@kernel
def mark_same_start(
    a: Shapes, a_rows: Integers, b: Shapes, b_rows: Integers, marked: Flags
) -> None:
    """Mark the pairs that begin at one vertex, as each row of a self-join does with itself."""
    last = len(marked) - 1
    for pair in range(len(marked)):
        prefetch(b.first_path, b_rows[min(pair + 24, last)])
        prefetch(b.first_vertex, b.first_path[b_rows[min(pair + 16, last)]])
        prefetch(b.xy, b.first_vertex[b.first_path[b_rows[min(pair + 8, last)]]])
        u, v = (
            a.first_vertex[a.first_path[a_rows[pair]]],
            b.first_vertex[b.first_path[b_rows[pair]]],
        )
        marked[pair] |= (a.xy[u, 0] == b.xy[v, 0]) & (a.xy[u, 1] == b.xy[v, 1])


@kernel
def mark_witnessed(witnesses: Integers, a_rows: Integers, b_rows: Integers, marked: Flags) -> None:
    """Mark the pairs whose row of b is among those in `witnesses[row of a]`."""
    for pair in range(len(marked)):
        known, found = witnesses[a_rows[pair]], False
        for at in range(WITNESSES):
            found |= known[at] == b_rows[pair]
        marked[pair] = found


@helper
def _fetch_ahead(shapes: Shapes, edges: EdgeTree, rows: Integers, pair: int) -> None:
    """Start loading later pairs' shapes, in three steps since each needs the one before."""
    last = len(rows) - 1
    far, near, following = (
        rows[min(pair + 6, last)],
        rows[min(pair + 4, last)],
        rows[min(pair + 2, last)],
    )
    prefetch(shapes.kind, far)
    prefetch(shapes.box, far)
    prefetch(shapes.first_path, far)
    prefetch(edges.first_leaf, far)
    prefetch(edges.span, edges.first_leaf[near])
    prefetch(shapes.first_vertex, shapes.first_path[near])
    for side in range(4):
        prefetch(edges.tree.groups[:, side], edges.first_leaf[near] >> 3)
    vertex = shapes.first_vertex[shapes.first_path[following]]
    prefetch(shapes.xy, vertex)
    prefetch(shapes.xy, vertex + 4)


@helper
def _relate(
    a: Shapes,
    a_edges: EdgeTree,
    i: int,
    b: Shapes,
    b_edges: EdgeTree,
    j: int,
    hasty: bool,
    outside: int,
) -> int:
    a_kind, b_kind = a.kind[i], b.kind[j]
    if a_kind == POINT and b_kind == AREA:
        location = locate(b, b_edges, j, a.box[i, 0], a.box[i, 1])
        return (
            A_INSIDE if location == INTERIOR else A_ON_BORDER if location == BOUNDARY else DISJOINT
        )
    if not (LINES <= a_kind <= AREA and LINES <= b_kind <= AREA):
        return UNKNOWN

    partial = OVERLAP if a_kind == b_kind else CROSS
    hasty |= a_kind == LINES and b_kind == LINES
    contact = _border_contact(a, a_edges, i, b, b_edges, j, hasty)
    if contact == TOUCHING:
        return CONTACT
    if contact == CROSSING:
        return partial

    # The borders are apart, so one vertex speaks for its whole path.
    a_some, a_all = _paths_inside(a, i, b, b_edges, j, outside)
    b_some = b_all = False
    if contact != _NO_EDGES_NEAR:
        b_some, b_all = _paths_inside(b, j, a, a_edges, i, 0)
    if a_all and not b_some:
        return A_INSIDE
    if b_all and not a_some:
        return B_INSIDE
    return partial if a_some or b_some else DISJOINT


@helper
def _border_contact(
    a: Shapes, a_edges: EdgeTree, i: int, b: Shapes, b_edges: EdgeTree, j: int, hasty: bool
) -> int:
    """Return TOUCHING if any edges touch (or, if hasty, cross), else CROSSING if any cross."""
    b_first, b_stop = leaf_range(b_edges, j)
    b_first = next_leaf(b_edges.tree, b_first, b_stop, box_at(a.box, i))
    if b_first >= b_stop:
        return _NO_EDGES_NEAR
    found = APART
    a_leaf, a_stop = leaf_range(a_edges, i)
    a_leaf = next_leaf(a_edges.tree, a_leaf, a_stop, box_at(b.box, j))
    while a_leaf < a_stop:
        near = leaf_box(a_edges.tree, a_leaf)
        b_leaf = next_leaf(b_edges.tree, b_first, b_stop, near)
        while b_leaf < b_stop:
            us = _edges_meeting(a, a_edges, a_leaf, leaf_box(b_edges.tree, b_leaf))
            while us:
                u, us = a_edges.span[a_leaf, 0] + trailing_zeros(us), us & (us - 1)
                vs = _edges_meeting(b, b_edges, b_leaf, edge_box(a.xy, u))
                while vs:
                    v, vs = b_edges.span[b_leaf, 0] + trailing_zeros(vs), vs & (vs - 1)
                    found = max(found, edge_contact(a.xy, u, b.xy, v))
                if found == TOUCHING or (hasty and found == CROSSING):
                    return TOUCHING
            b_leaf = next_leaf(b_edges.tree, b_leaf + 1, b_stop, near)
        a_leaf = next_leaf(a_edges.tree, a_leaf + 1, a_stop, box_at(b.box, j))
    return found


@helper
def _edges_meeting(shapes: Shapes, edges: EdgeTree, leaf: int, box: Box) -> int:
    """Return a bit for each edge of a leaf whose box meets this one, with no branch to mistake."""
    first, met = edges.span[leaf, 0], 0
    for edge in range(edges.span[leaf, 1] - first):
        met |= meet(edge_box(shapes.xy, first + edge), box) << edge
    return met


@helper
def _paths_inside(
    a: Shapes, i: int, b: Shapes, b_edges: EdgeTree, j: int, outside: int
) -> tuple[bool, bool]:
    """Return whether some, and whether all, of a's paths start in b's interior.

    The first `outside` paths are known not to.
    """
    if b.kind[j] != AREA:
        return False, False
    inside = 0
    for path in range(a.first_path[i] + outside, a.first_path[i + 1]):
        vertex = a.first_vertex[path]
        inside += locate(b, b_edges, j, a.xy[vertex, 0], a.xy[vertex, 1]) == INTERIOR
    return inside > 0, inside == a.first_path[i + 1] - a.first_path[i]
