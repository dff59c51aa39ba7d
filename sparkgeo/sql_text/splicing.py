"""A tree as SQL: the user's own text, in which only the nodes that we replaced are new.

Printing sqlglot's tree would change the query's meaning wherever sqlglot and Spark differ.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, ClassVar

from sqlglot import exp
from sqlglot.dialects.spark import Spark

from sparkgeo.errors import InputError

SPAN = "sparkgeo_span"
_WRITTEN = "sparkgeo_written"
# sqlglot prints these, though not what is in them, with their meaning unchanged.
_PRINTABLE = (
    *(exp.Anonymous, exp.Column, exp.Identifier, exp.Star, exp.Var, exp.Literal, exp.Boolean),
    *(exp.Paren, exp.Subquery, exp.Alias, exp.TableAlias, exp.Hint, exp.And, exp.Or, exp.EQ),
    *(exp.Dot, exp.Lambda),
)

Span = tuple[int, int]
# An argument of the nth node of an outline. With no index, all of its values.
Slot = tuple[int, str, int | None]


class _Printer(Spark.Generator):  # type: ignore[misc,valid-type]
    EXPRESSIONS_WITHOUT_NESTED_CTES: ClassVar[set[Any]] = set()


@dataclass(frozen=True)
class _Written:
    """A node as it was parsed. Its slots may be filled anew, while its outline stays the same."""

    query: str
    span: Span
    outline: list[Any]
    slots: dict[Slot, list[Span]]

    def __deepcopy__(self, memo: Any) -> "_Written":
        return self


def remember_text(statement: exp.Expression, query: str) -> None:
    """Give each node that has a span its text. A span that does not hold its parts is not kept."""
    statement.meta[SPAN] = 0, len(query)
    # A hint is parsed apart from the query, so its parts have no place in it.
    for node in reversed(list(statement.walk(prune=lambda each: isinstance(each, exp.Hint)))):
        node.meta[_WRITTEN] = None
        if span := node.meta.pop(SPAN, None):
            outline, found = _outline(node, lambda _, values: all(map(_written, values)))
            slots = {slot: [_written(each).span for each in nodes] for slot, nodes in found.items()}
            inner = sorted(each for spans in slots.values() for each in spans)
            edges = [span[0], *(edge for each in inner for edge in each), span[1]]
            if all(a <= b for a, b in pairwise(edges)):
                node.meta[_WRITTEN] = _Written(query, span, outline, slots)


def _written(node: Any) -> Any:
    return node.meta.get(_WRITTEN) if isinstance(node, exp.Expression) else None


def _outline(
    root: Any, is_slot: Callable[[Slot, list[Any]], bool]
) -> tuple[list[Any], dict[Slot, list[Any]]]:
    """Return all that is under a node down to its slots, and what is in those."""
    nodes, outline, slots = [root], list[Any](), dict[Slot, list[Any]]()
    for number, node in enumerate(nodes):
        for key, value in sorted(node.args.items()):
            values = value if isinstance(value, list) else [] if value is None else [value]
            if values and is_slot((number, key, None), values):
                slots[number, key, None] = values
                continue
            for index, each in enumerate(values):
                if is_slot((number, key, index), [each]):
                    slots[number, key, index] = [each]
                elif isinstance(each, exp.Expression):
                    nodes.append(each)
                    outline.append((number, key, type(each)))
                else:
                    outline.append((number, key, each))
    return outline, slots


def text_of(node: Any) -> str:
    if written := _written(node):
        outline, slots = _outline(node, lambda slot, _: slot in written.slots)
        if outline == written.outline:
            return _spliced(written, slots)
    root = node.copy()

    def kept(each: Any) -> Any:
        if each is not root and _written(each):
            is_clause = isinstance(each.parent, exp.Select) and each.arg_key != "expressions"
            return exp.Var(this=" " * is_clause + text_of(each))
        if _WRITTEN in each.meta and not isinstance(each, _PRINTABLE):
            shown = written.query[slice(*written.span)] if written else each.key.upper()
            raise InputError(
                f"sg.sql cannot put its spatial steps into {shown[:200]}. Compute them in a "
                "subquery of the form SELECT ... FROM ... WHERE."
            )
        return each

    printer = _Printer(dialect=Spark, normalize_functions=False, comments=False)
    return str(printer.generate(root.transform(kept, copy=False), copy=False))


def _spliced(written: _Written, slots: dict[Slot, list[Any]]) -> str:
    edits = []
    for slot, spans in written.slots.items():
        nodes = slots.get(slot, [])
        if len(nodes) != len(spans):
            between = " " if slot[1] == "joins" else ", "
            edits.append(((spans[0][0], spans[-1][1]), f" {between.join(map(text_of, nodes))} "))
            continue
        for span, node in zip(spans, nodes, strict=True):
            is_in_place = _written(node) and _written(node).span == span
            edits.append((span, text_of(node) if is_in_place else f" {text_of(node)} "))
    at, pieces = written.span[0], []
    for (start, stop), text in sorted(edits):
        pieces += [written.query[at:start], text]
        at = stop
    return "".join([*pieces, written.query[at : written.span[1]]])
