"""Spark's own functions that pass geometries on, and drop the metadata that holds their CRS."""

from typing import NamedTuple


class Carrier(NamedTuple):
    """Its result is made of these `arguments`, in `depth` more arrays."""

    arguments: slice
    depth: int = 0
    aggregates: bool = False


_ALL, _FIRST = slice(None), slice(1)
CARRIERS = {
    name: carrier
    for names, carrier in (
        ("coalesce nvl ifnull nullif greatest least concat", Carrier(_ALL)),
        ("array_union array_intersect array_except", Carrier(_ALL)),
        ("if nvl2", Carrier(slice(1, None))),
        ("lag lead", Carrier(slice(0, None, 2))),
        ("first last first_value last_value nth_value any_value", Carrier(_FIRST, 0, True)),
        ("min max min_by max_by mode", Carrier(_FIRST, 0, True)),
        ("collect_list collect_set array_agg", Carrier(_FIRST, 1, True)),
        ("array_distinct array_compact array_remove array_sort sort_array", Carrier(_FIRST)),
        ("slice shuffle reverse filter map_values", Carrier(_FIRST)),
        ("array", Carrier(_ALL, 1)),
        ("map", Carrier(slice(1, None, 2), 1)),
        ("array_repeat", Carrier(_FIRST, 1)),
        ("element_at try_element_at get array_min array_max flatten bracket", Carrier(_FIRST, -1)),
    )
    for name in names.split()
}
