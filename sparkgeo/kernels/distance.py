"""The distance between two shapes, in the plane or on the ground."""

import math

from sparkgeo.arrays import Floats, Integers
from sparkgeo.kernels.box_tree import box_at, meet
from sparkgeo.kernels.edge_tree import locate
from sparkgeo.kernels.ellipsoid import (
    Earth,
    Edge,
    edge_distance,
    longest_chord,
    longest_rival,
    point_distance,
)
from sparkgeo.kernels.intrinsics import stack_floats, stack_integers, trailing_zeros
from sparkgeo.kernels.jit import helper, kernel
from sparkgeo.kernels.segments import APART, EXTERIOR, segment_contact
from sparkgeo.kernels.shapes import AREA, NOTHING, POINT
from sparkgeo.kernels.solids import EDGES_PER_LEAF, Solids, box3_at, edge_at, leaf_box3
from sparkgeo.kernels.space import (
    Vector,
    between,
    dot,
    flat_point_distance,
    lesser,
    minus,
    point_gap,
    segment_gap,
    vector_at,
)
from sparkgeo.kernels.walk import DONE, WALK_FLOATS, WALK_INTEGERS, Box3, next_near, start_walk

# A distance, and the place on the second shape where it is found.
Nearest = tuple[float, float, float]

_ROUNDING = 2.0**-46
_MOST_PAIRS = EDGES_PER_LEAF**2
_MOST_SHARES = 2 * _MOST_PAIRS


@helper
def reach(earth: Earth, distance: float, box: Box3) -> float:
    """Return how far from a box, in space, whatever is within `distance` of its shape can lie."""
    if earth[0]:
        return longest_chord(distance)
    return distance + (distance + max(-box[0], -box[1], box[3], box[4])) * _ROUNDING


@helper
def places_apart(earth: Earth, ends: Edge, p: Vector, q: Vector, limit: float) -> float:
    if earth[0]:
        return point_distance(earth, ends, p, q, limit)
    return math.sqrt(dot(minus(p, q), minus(p, q)))


@helper
def shape_distance(
    earth: Earth, a: Solids, i: int, b: Solids, j: int, cutoff: float, enough: float, limit: float
) -> Nearest:
    """Return the distance if it is at most `cutoff`, and otherwise anything larger.

    The search ends at the first distance of at most `enough`. `limit` is the caller's threshold.
    """
    if a.shapes.kind[i] == POINT and b.shapes.kind[j] == POINT:
        x, y = b.shapes.box[j, 0], b.shapes.box[j, 1]
        ends = a.shapes.box[i, 0], a.shapes.box[i, 1], x, y
        return places_apart(earth, ends, vector_at(a.box, i), vector_at(b.box, j), limit), x, y
    if meet(box_at(a.shapes.box, i), box_at(b.shapes.box, j)):
        inside = _vertex_inside(a, i, b, j)
        inside = _vertex_inside(b, j, a, i) if inside[0] else inside
        if inside[0] == 0:
            return inside
    a_leaf, b_leaf = a.first_leaf[i] + 0, b.first_leaf[j] + 0
    if a.first_leaf[i + 1] == a_leaf + 1 and b.first_leaf[j + 1] == b_leaf + 1:
        if a.shapes.kind[i] == POINT and not earth[0]:
            near = _flat_leaf_distance(vector_at(a.box, i), b, b_leaf)
            # Only the exact test can tell whether a point is on an edge.
            if near[0] > 64 * reach(earth, 0.0, box3_at(b.box, j)):
                return near
        return _leaf_distance(earth, a, a_leaf, b, b_leaf, box3_at(a.box, i), cutoff, enough)
    return _walk_both(earth, a, i, b, j, cutoff, enough)


@kernel
def pair_distances(
    earth: Earth,
    a: Solids,
    a_rows: Integers,
    b: Solids,
    b_rows: Integers,
    limits: Floats,
    found: Floats,
) -> None:
    """Fill in a row of `Nearest` for each pair, or any larger distance if it is over its limit.

    The distance is NaN if either is empty.
    """
    for pair in range(len(found)):
        i, j, limit = a_rows[pair], b_rows[pair], limits[pair]
        near = math.nan, 0.0, 0.0
        if a.shapes.kind[i] != NOTHING and b.shapes.kind[j] != NOTHING:
            near = shape_distance(earth, a, i, b, j, limit, 0.0, limit)
        found[pair, 0], found[pair, 1], found[pair, 2] = near


@helper
def _vertex_inside(a: Solids, i: int, b: Solids, j: int) -> Nearest:
    if b.areas.kind[j] == AREA:
        for path in range(a.shapes.first_path[i], a.shapes.first_path[i + 1]):
            vertex = a.shapes.first_vertex[path]
            x, y = a.shapes.xy[vertex, 0], a.shapes.xy[vertex, 1]
            if locate(b.areas, b.area_edges, j, x, y) != EXTERIOR:
                return 0.0, x, y
    return math.inf, 0.0, 0.0


@kernel
def _walk_both(
    earth: Earth, a: Solids, i: int, b: Solids, j: int, cutoff: float, enough: float
) -> Nearest:
    a_state, a_gaps = stack_integers(WALK_INTEGERS), stack_floats(WALK_FLOATS)
    b_state, b_gaps = stack_integers(WALK_INTEGERS), stack_floats(WALK_FLOATS)
    best, whole, other = (math.inf, 0.0, 0.0), box3_at(a.box, i), box3_at(b.box, j)
    limit = reach(earth, cutoff, whole)
    start_walk(a.tree, a.first_leaf[i] + 0, a.first_leaf[i + 1] + 0, other, limit, a_state, a_gaps)
    a_leaf = next_near(a.tree, other, limit, a_state, a_gaps)
    while a_leaf != DONE:
        box = leaf_box3(a.tree, a_leaf)
        start_walk(
            b.tree, b.first_leaf[j] + 0, b.first_leaf[j + 1] + 0, box, limit, b_state, b_gaps
        )
        b_leaf = next_near(b.tree, box, limit, b_state, b_gaps)
        while b_leaf != DONE:
            best = lesser(best, _leaf_distance(earth, a, a_leaf, b, b_leaf, whole, cutoff, enough))
            if best[0] <= enough:
                return best
            cutoff = min(cutoff, best[0])
            limit = reach(earth, cutoff, whole)
            b_leaf = next_near(b.tree, box, limit, b_state, b_gaps)
        a_leaf = next_near(a.tree, other, limit, a_state, a_gaps)
    return best


@helper
def _flat_leaf_distance(p: Vector, b: Solids, leaf: int) -> Nearest:
    """The nearest of a leaf's vertices, or of the few edges that a point lies abreast of."""
    first, last = b.span[leaf, 0] + 0, b.span[leaf, 1] + 0
    offset = minus(p, vector_at(b.xyz, last))
    least, vertex, abreast = dot(offset, offset), last, 0
    for v in range(first, last):
        offset = minus(p, vector_at(b.xyz, v))
        step, gap = minus(vector_at(b.xyz, v + 1), vector_at(b.xyz, v)), dot(offset, offset)
        vertex, least = v if gap < least else vertex, min(gap, least)
        abreast |= ((dot(offset, step) > 0) & (dot(offset, step) < dot(step, step))) << (v - first)
    best = math.sqrt(least), b.xyz[vertex, 0], b.xyz[vertex, 1]
    while abreast:
        v, abreast = first + trailing_zeros(abreast), abreast & (abreast - 1)
        q0, q1 = vector_at(b.xyz, v), vector_at(b.xyz, v + 1)
        foot = between(q0, q1, point_gap(p, q0, q1)[1])
        best = lesser(best, (flat_point_distance(p, q0, q1), foot[0], foot[1]))
    return best


@helper
def _leaf_distance(
    earth: Earth,
    a: Solids,
    a_leaf: int,
    b: Solids,
    b_leaf: int,
    whole: Box3,
    cutoff: float,
    enough: float,
) -> Nearest:
    best, limit = (math.inf, 0.0, 0.0), reach(earth, cutoff, whole)
    a_first, a_last = a.span[a_leaf, 0] + 0, a.span[a_leaf, 1] + 0
    b_first, b_last = b.span[b_leaf, 0] + 0, b.span[b_leaf, 1] + 0
    b_edges = max(b_last - b_first, 1)
    chords, shares = stack_floats(_MOST_PAIRS), stack_floats(_MOST_SHARES)
    # Chords first, without a branch, so that only the nearest edges are measured properly.
    least = math.inf
    bends, pairs = 0.0, 0
    for u in range(a_first, max(a_last, a_first + 1)):
        p0, p1 = vector_at(a.xyz, u), vector_at(a.xyz, min(u + 1, a_last))
        for v in range(b_first, b_first + b_edges):
            q0, q1 = vector_at(b.xyz, v), vector_at(b.xyz, min(v + 1, b_last))
            if a_first == a_last:
                shares[2 * pairs], (chords[pairs], shares[2 * pairs + 1]) = (
                    0.0,
                    point_gap(p0, q0, q1),
                )
            else:
                chords[pairs], shares[2 * pairs], shares[2 * pairs + 1] = segment_gap(
                    p0, p1, q0, q1
                )
            least, bends = min(least, chords[pairs]), max(bends, a.bends[u] + b.bends[v])
            pairs += 1
    least = math.sqrt(least)
    if earth[0]:
        bound = min(limit, longest_rival(least + bends)) + bends
    else:
        rounding = reach(earth, 0.0, leaf_box3(b.tree, b_leaf)) + reach(earth, 0.0, whole)
        bound = min(limit, least * (1 + _ROUNDING)) + rounding
    near = 0
    for pair in range(pairs):
        near |= (chords[pair] <= bound * bound) << pair
    while near:
        pair, near = trailing_zeros(near), near & (near - 1)
        u, v = a_first + pair // b_edges, b_first + pair % b_edges
        gap = chords[pair], shares[2 * pair], shares[2 * pair + 1]
        found = _edge_pair(earth, a, u, min(u + 1, a_last), b, v, min(v + 1, b_last), gap, limit)
        best = lesser(best, found)
        if best[0] <= enough:
            break
    return best


@helper
def _edge_pair(
    earth: Earth,
    a: Solids,
    u: int,
    u_end: int,
    b: Solids,
    v: int,
    v_end: int,
    gap: Vector,
    limit: float,
) -> Nearest:
    p0, p1, q0, q1 = (
        vector_at(a.xyz, u),
        vector_at(a.xyz, u_end),
        vector_at(b.xyz, v),
        vector_at(b.xyz, v_end),
    )
    one, other, share = edge_at(a.shapes.xy, u, u_end), edge_at(b.shapes.xy, v, v_end), gap[2]
    if segment_contact(one, other) != APART:
        distance, share = 0.0, _contact_share(one, other)
    elif earth[0]:
        bends = a.bends[u] + b.bends[v]
        distance, _, share = edge_distance(earth, one, other, (p0, p1, q0, q1), gap, bends, limit)
    else:
        distance = flat_point_distance(p0, q0, q1)
        if u != u_end:
            distance = min(distance, flat_point_distance(p1, q0, q1))
            distance = min(distance, flat_point_distance(q0, p0, p1))
            distance = min(distance, flat_point_distance(q1, p0, p1))
    if share == 1:
        return distance, other[2], other[3]
    return (
        distance,
        other[0] + (other[2] - other[0]) * share,
        other[1] + (other[3] - other[1]) * share,
    )


@helper
def _contact_share(one: Edge, other: Edge) -> float:
    """Return how far along the other edge two edges that touch do so."""
    p0, p1 = (one[0], one[1], 0.0), (one[2], one[3], 0.0)
    return segment_gap(p0, p1, (other[0], other[1], 0.0), (other[2], other[3], 0.0))[2]
