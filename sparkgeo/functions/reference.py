"""Prints docs/functions.md: `python -m sparkgeo.functions.reference`."""

from sparkgeo.functions.table import FUNCTIONS

_SECTIONS = {
    "forms": "Constructors, output and accessors",
    "constructors": "More constructors, and geohashes",
    "geography": "Geography",
    "accessors": "Parts and properties",
    "relations": "Predicates and measures",
    "linear": "Lines, bearings and nearest places",
    "editing": "Editing and affine moves",
    "operations": "Operations and aggregates",
    "constructions": "Hulls and other constructions",
    "cells": "H3 and QR cells",
    "h3_forms": "More H3",
}


def reference() -> str:
    lines = [
        "# Function reference",
        "",
        "Made by `make docs`. [SQL](sql.md) has the rules that all share.",
    ]
    for module, title in _SECTIONS.items():
        lines += ["", f"## {title}", "", "| Function | Result | Meaning |", "|---|---|---|"]
        for function in (each for each in FUNCTIONS.values() if each.is_public):
            if function.compute.__module__.endswith(f".{module}") and not function.alias_of:
                aliases = [f"`{f.name}`" for f in FUNCTIONS.values() if f.alias_of == function.name]
                notes = (function.compute.__doc__ or "").split()
                notes += [f"Also {', '.join(aliases)}."] if aliases else []
                notes += ["Runs in the JVM."] if function.in_jvm and not function.aggregate else []
                takes_one = any(p.is_geometry for p in function.parameters)
                notes += ["Planar only."] if takes_one and not function.on_sphere else []
                lines.append(
                    f"| `{function.signature}` | `{function.result}` | {' '.join(notes)} |"
                )
    return "\n".join(lines)


if __name__ == "__main__":
    print(reference())
