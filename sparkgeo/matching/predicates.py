"""The predicates, and what each makes of the relations that the kernels report."""

from typing import NamedTuple

import numpy as np

from sparkgeo.arrays import Bytes
from sparkgeo.kernels import relate as r
from sparkgeo.kernels.segments import BOUNDARY, INTERIOR

NO, YES, ASK_GEOS = 0, 1, 2


class Predicate(NamedTuple):
    converse: str
    holds_for: tuple[int, ...]


_A_COVERED, _B_COVERED = (r.A_INSIDE, r.A_ON_BORDER), (r.B_INSIDE, r.B_ON_BORDER)
PREDICATES = {
    "intersects": Predicate(
        "intersects", (*_A_COVERED, *_B_COVERED, r.OVERLAP, r.CROSS, r.CONTACT)
    ),
    "within": Predicate("contains", (r.A_INSIDE,)),
    "contains": Predicate("within", (r.B_INSIDE,)),
    "covered_by": Predicate("covers", _A_COVERED),
    "covers": Predicate("covered_by", _B_COVERED),
    "contains_properly": Predicate("within_properly", (r.B_INSIDE,)),
    "touches": Predicate("touches", (r.A_ON_BORDER, r.B_ON_BORDER)),
    "crosses": Predicate("crosses", (r.CROSS,)),
    "overlaps": Predicate("overlaps", (r.OVERLAP,)),
    "equals": Predicate("equals", ()),
    "dwithin": Predicate("dwithin", ()),
    "within_properly": Predicate("contains_properly", (r.A_INSIDE,)),
}
# GEOS has no such name. It arises only when the two sides are swapped.
PUBLIC_PREDICATES = tuple(name for name in PREDICATES if name != "within_properly")


def verdicts(predicate: str) -> Bytes:
    """Return NO, YES or ASK_GEOS for each relation."""
    table = np.full(len(r.RELATIONS), NO, np.uint8)
    table[[r.CONTACT, r.UNKNOWN]] = ASK_GEOS
    table[list(PREDICATES[predicate].holds_for)] = YES
    return table


def accepted_locations(predicate: str) -> int:
    """Return the mask of the places in a polygon where `predicate(point, polygon)` holds."""
    holds_for = PREDICATES[predicate].holds_for
    return INTERIOR * (r.A_INSIDE in holds_for) | BOUNDARY * (r.A_ON_BORDER in holds_for)
