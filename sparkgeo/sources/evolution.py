"""Reading a file that was written before its table's columns were renamed, added or dropped."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc


class Evolved(NamedTuple):
    """A field as files know it: by `number` if they have numbers, or else by one of `stored_as`."""

    name: str
    number: int | None
    stored_as: tuple[str, ...]
    children: tuple["Evolved", ...] = ()


class Found(NamedTuple):
    """Where one file has a field, and each of its children or None."""

    stored: str
    children: tuple["Found | None", ...]


def find_fields(wanted: Sequence[Evolved], stored: Sequence[pa.Field]) -> tuple[Found | None, ...]:
    numbers = {int((f.metadata or {}).get(b"PARQUET:field_id", -1)): f for f in stored}
    names = {f.name.lower(): f for f in stored} | {f.name: f for f in stored}

    def find(field: Evolved) -> Found | None:
        if field.number is not None and max(numbers, default=-1) >= 0:
            found = numbers.get(field.number)
        else:
            spellings = (each for name in field.stored_as for each in (name, name.lower()))
            found = next((names[each] for each in spellings if each in names), None)
        return None if found is None else _within(field, found)

    return tuple(map(find, wanted))


def _within(field: Evolved, stored: pa.Field) -> Found:
    kind = stored.type
    if pa.types.is_struct(kind):
        return Found(stored.name, find_fields(field.children, list(kind)))
    inner = [kind.field(at) for at in range(kind.num_fields)]
    inner = list(inner[0].type) if pa.types.is_map(kind) else inner
    return Found(stored.name, tuple(map(_within, field.children, inner)))


def stored_paths(
    wanted: Sequence[Evolved], found: Sequence[Found | None]
) -> Iterator[tuple[str, str]]:
    """Yield each field's dotted path in the table and in the file."""
    for field, stored in zip(wanted, found, strict=False):
        if stored:
            yield field.name, stored.stored
            for ours, theirs in stored_paths(field.children, stored.children):
                yield f"{field.name}.{ours}", f"{stored.stored}.{theirs}"


def evolve(
    values: pa.Array, found: Found, kind: pa.DataType, leaf: Callable[[pa.Array], pa.Array]
) -> pa.Array:
    """Return stored values with the fields that the table has today."""
    if not found.children:
        values = leaf(values)
        return getattr(values, "storage", values).cast(kind)
    nulls = values.is_null()
    if pa.types.is_struct(kind):
        parts = [
            evolve(pc.struct_field(values, [child.stored]), child, field.type, leaf)
            if child
            else pa.nulls(len(values), field.type)
            for child, field in zip(found.children, kind, strict=True)
        ]
        return pa.StructArray.from_arrays(parts, fields=list(kind), mask=nulls)
    # Arrow takes no mask with the offsets of a slice, so they are copied.
    offsets, children = (
        pc.add(values.offsets, 0).cast(pa.int32()),
        list(filter(None, found.children)),
    )
    if pa.types.is_map(kind):
        types = kind.key_type, kind.item_type
        entries = map(evolve, values.values.flatten(), children, types, [leaf] * 2)
        return pa.MapArray.from_arrays(offsets, *entries, kind, mask=nulls)
    members = evolve(values.values, children[0], kind.value_type, leaf)
    return pa.ListArray.from_arrays(offsets, members, kind, mask=nulls)
