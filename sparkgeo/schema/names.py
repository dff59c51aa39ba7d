"""Finding columns by name, and naming the columns of a result."""

from collections.abc import Sequence

from sparkgeo.errors import InputError, MissingColumnError, suggest

Names = str | Sequence[str]


def as_names(argument: str, given: Names | None) -> list[str]:
    names = [given] if isinstance(given, str) else [] if given is None else given
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise InputError(f"{argument} takes a name or a list of names, not {given!r}.")
    return list(names)


def position_of(name: str, names: Sequence[str], owner: str) -> int:
    """Find a column as Spark would, ignoring case unless that is ambiguous."""
    found = [i for i, other in enumerate(names) if other == name]
    found = found or [i for i, other in enumerate(names) if other.lower() == name.lower()]
    if not found:
        raise MissingColumnError(f"{owner} has no column {name!r}. {suggest(name, names)}")
    if len(found) > 1:
        raise InputError(f"{owner} has {len(found)} columns named {name!r}. Rename all but one.")
    return found[0]


def avoid_clashes(names: Sequence[str], taken: Sequence[str]) -> list[str]:
    """Add `_right` to each name that is taken, ignoring case, until it is free."""
    used = {name.lower() for name in taken}
    result, clashing = list(names), []
    for position, name in enumerate(names):
        if name.lower() in used:
            clashing.append(position)
        used.add(name.lower())
    for position in clashing:
        while result[position].lower() in used:
            result[position] += "_right"
        used.add(result[position].lower())
    return result


def free_name(name: str, taken: Sequence[str], suffix: str = "_") -> str:
    used = {other.lower() for other in taken}
    while name.lower() in used:
        name += suffix
    return name
