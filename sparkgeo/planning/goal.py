"""What the caller of a join wants, beyond the user's options."""

from typing import NamedTuple

from sparkgeo.matching.proximity import Proximity


class Goal(NamedTuple):
    """`whole` names the sides whose unmatched rows it keeps."""

    whole: tuple[str, ...] = ()
    index_right: bool = False
    first_only: bool = False
    # The right side is a filter's window, given in the left side's own coordinates.
    is_filter: bool = False
    # For `nearest`, or the fallback of `tag`.
    near: Proximity | None = None
    overlaps: tuple[str, ...] = ()
