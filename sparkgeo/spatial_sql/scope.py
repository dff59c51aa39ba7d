"""One SELECT's column references, as names that are unique among its tables."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame
from sqlglot import exp

from sparkgeo.errors import InputError
from sparkgeo.schema.names import free_name
from sparkgeo.spatial_sql.runner import Runner
from sparkgeo.spatial_sql.syntax import (
    Node,
    generates_rows,
    in_scope,
    named,
)
from sparkgeo.spatial_sql.tables import frame_of, with_ctes
from sparkgeo.sql_text.splicing import text_of

_JOINED = "sparkgeo_joined"
_OWNER = "sparkgeo_owner"
_CLAUSES = (exp.Where, exp.Join, exp.Alias, exp.Select)


def joined_alias(select: Node) -> str:
    """Name the one table that takes the place of them all, unlike that of any SELECT around it."""
    return f"{_JOINED}{select.depth}"


def refusal(reason: str) -> InputError:
    return InputError(f"sg.sql cannot plan this spatial join: {reason}")


@dataclass
class Source:
    """`flat` has each column's unique name. `hidden` are those that USING merges with another."""

    node: Any
    join: Any
    frame: DataFrame
    flat: dict[str, str] = field(default_factory=dict)
    hidden: list[str] = field(default_factory=list)

    @property
    def qualifiers(self) -> list[list[str]]:
        if self.node.alias or not isinstance(self.node, exp.Table):
            return [[self.node.alias.lower()]]
        parts = [part.name.lower() for part in self.node.parts]
        return [parts[start:] for start in range(len(parts))]

    @property
    def kind(self) -> str:
        if self.join is None:
            return "inner"
        kind, side = self.join.kind.lower(), self.join.side.lower()
        return kind if kind in ("semi", "anti", "cross") else side or "inner"

    @property
    def is_filter(self) -> bool:
        return self.kind in ("semi", "anti")

    def column(self, lowered: str) -> str | None:
        return next((name for name in self.frame.columns if name.lower() == lowered), None)


class Scope:
    """Rewrites the SELECT's references as it is made."""

    def __init__(self, runner: Runner, select: exp.Select) -> None:
        self.select, joins = select, select.args.get("joins") or []
        nodes = [select.args["from_"].this, *(join.this for join in joins)]
        if any(map(_is_a_join, nodes)):
            raise refusal("it is beside a join in parentheses. Give that a SELECT of its own.")
        self.sources = [
            Source(n, j, frame_of(runner, n)) for n, j in zip(nodes, [None, *joins], strict=True)
        ]
        for source in self.sources:
            if len({name.lower() for name in source.frame.columns}) < len(source.frame.columns):
                raise refusal(
                    f"{source.node.alias_or_name} has two columns of one name. Rename one."
                )
            source.hidden = [
                each.name.lower() for each in (source.join and source.join.args.get("using")) or []
            ]
        self._choose_names()
        self._name_computed(runner)
        self._expand_stars()
        self._keep_names()
        for number, source in enumerate(self.sources):
            if source.hidden:
                self._spell_out_using(number)
        for column in list(self._references()):
            self._resolve(column)
        if select.args.get("distinct") and select.args.get("order"):
            self._sort_by_results()

    def _choose_names(self) -> None:
        shown = [(s, n) for s in self.sources for n in s.frame.columns]
        counts = Counter(
            n.lower() for s, n in shown if not s.is_filter and n.lower() not in s.hidden
        )
        # A new name must not capture an alias, or a column of some other SELECT.
        taken = [name for _, name in shown]
        taken += {each.name for each in self.select.root().find_all(exp.Identifier)}
        for source, name in shown:
            alone = (
                counts[name.lower()] == 1
                and not source.is_filter
                and name.lower() not in source.hidden
            )
            source.flat[name] = (
                name if alone else free_name(f"{source.qualifiers[0][-1]}_{name}", taken)
            )
            taken.append(source.flat[name])

    def _expand_stars(self) -> None:
        for node in list(in_scope(self.select)):
            if not isinstance(node, exp.Star) or not _is_expanded(node):
                continue
            item: Any = node.parent if isinstance(node.parent, exp.Column) else node
            holder = item.parent
            qualifier = [] if item is node else [part.name.lower() for part in item.parts[:-1]]
            if (columns := self._starred(node, qualifier)) is None:
                continue
            keeps_names = holder is self.select or _is_struct(holder)
            expanded: list[Any] = [
                exp.alias_(self._reference(source, name), name, quoted=True)
                if keeps_names
                else self._reference(source, name)
                for source, name in columns
            ]
            for lateral in [] if qualifier else self.select.args.get("laterals") or []:
                expanded.append(exp.Column(this=exp.Star(), table=lateral.args["alias"].this))
            siblings = holder.expressions
            holder.set(
                "expressions", [*siblings[: item.index], *expanded, *siblings[item.index + 1 :]]
            )

    def _starred(self, star: exp.Star, qualifier: list[str]) -> list[tuple[Source, str]] | None:
        """Return the columns that a star stands for, or None if it is not a table's."""
        owners = [
            s for s in self.sources if qualifier in s.qualifiers or not (qualifier or s.is_filter)
        ]
        if not owners:
            return None
        columns: list[tuple[Source, str]] = []
        for source in owners:
            merged = [] if qualifier else source.hidden
            places = {name: at for at, name in enumerate(merged)}
            columns.sort(key=lambda each: places.get(each[1].lower(), len(merged)))
            columns += [(source, n) for n in source.frame.columns if n.lower() not in merged]
        for each in star.args.get("except_") or []:
            kept = [
                (source, name)
                for source, name in columns
                if name.lower() != each.name.lower()
                or each.table.lower() not in ("", source.qualifiers[-1][0])
            ]
            if len(kept) == len(columns):
                raise InputError(f"EXCEPT ({text_of(each)}) names none of the tables' columns.")
            columns = kept
        return columns

    def _name_computed(self, runner: Runner) -> None:
        """Spark names a result after its expression, in which columns are about to be renamed."""
        renamed = {n.lower() for s in self.sources for n, flat in s.flat.items() if n != flat}
        items, names = list(self.select.expressions), None
        several = [at for at, item in enumerate(items) if _may_be_several(item)]
        for at, item in enumerate(items):
            if at in several or isinstance(item, exp.Alias | exp.Column):
                continue
            if renamed & names_in(item) or any(map(_is_expanded, item.find_all(exp.Star))):
                names = self._names_by_spark(runner) if names is None else names
                if names and at < min(several, default=len(items)):
                    name = names[at]
                elif names and at > max(several):
                    name = names[at - len(items)]
                else:
                    name = text_of(item)
                item.replace(exp.alias_(item, name, quoted=True))

    def _names_by_spark(self, runner: Runner) -> list[str]:
        """Return the results' names, which do not depend on the conditions."""
        bare = self.select.copy()
        bare.set("where", None)
        for source, join in zip(self.sources[1:], list(bare.args.get("joins") or []), strict=True):
            if source.is_filter:
                join.pop()
            elif on := join.args.get("on"):
                on.replace(exp.true())
        try:
            return runner.run(with_ctes(bare, self.select.parent)).columns
        except AnalysisException:
            return []  # it is correlated, or else the whole query will fail

    def _keep_names(self) -> None:
        """Name results and the fields of structs now, before their columns are renamed."""
        for holder in [self.select, *filter(_is_struct, in_scope(self.select))]:
            for item in list(holder.expressions):
                if type(item) is exp.Column and not item.is_star:
                    item.replace(exp.alias_(item, item.name, quoted=True))

    def _sort_by_results(self) -> None:
        """After DISTINCT, Spark finds a column only under its name in the result."""
        items = self.select.expressions
        places = {column_name(item.unalias()): at for at, item in enumerate(items)}
        names = Counter(item.alias.lower() for item in items)
        for column in list(in_scope(self.select.args["order"])):
            if (name := column_name(column)) and column.table and name in places:
                alias = items[places[name]].alias
                if names[alias.lower()] == 1:
                    column.replace(named(alias))
                elif isinstance(column.parent, exp.Ordered):
                    column.replace(exp.Literal.number(places[name] + 1))

    def _spell_out_using(self, number: int) -> None:
        source, equalities = self.sources[number], []
        for name in source.hidden:
            earlier = [s for s in self.sources[:number] if s.column(name) and name not in s.hidden]
            if len(earlier) != 1 or not source.column(name):
                raise InputError(f"USING ({name}) needs one column of that name on each side.")
            ours, theirs = (self._reference(s, s.column(name) or "") for s in (earlier[0], source))
            equalities.append(ours.eq(theirs))
        source.join.set("using", None)
        source.join.set("on", exp.and_(*equalities))

    def _reference(self, source: Source, name: str) -> exp.Column:
        column = named(source.flat[name], joined_alias(self.select))
        column.meta[_OWNER] = next(n for n, other in enumerate(self.sources) if other is source)
        return column

    def _references(self) -> Iterator[exp.Column]:
        """Yield the columns that may be this SELECT's, those in its subqueries included."""
        own = [source.node for source in self.sources] + [self.select.args.get("with_")]
        for node in self.select.walk(prune=lambda node: any(node is other for other in own)):
            if isinstance(node, exp.Column) and _OWNER not in node.meta:
                yield node

    def _belongs_to_subquery(self, column: exp.Column, first_part: str) -> bool:
        """Return whether a column is left for a SELECT inside this one to resolve."""
        inner = column.find_ancestor(exp.Select)
        while inner is not self.select and inner is not None:
            if len(column.parts) == 1:
                filters = (s for s in self.sources if s.is_filter and s.column(first_part))
                if any(each is column for s in filters for each in s.join.walk()):
                    raise refusal(f"write {column.name} with the name of its table before it.")
                return True
            sources = (n.this for n in in_scope(inner) if isinstance(n, exp.From | exp.Join))
            if first_part in (source.alias_or_name.lower() for source in sources):
                return True
            inner = inner.find_ancestor(exp.Select)
        return False

    def _resolve(self, column: exp.Column) -> None:
        parts = [part.name.lower() for part in column.parts]
        if self._belongs_to_subquery(column, parts[0]):
            return
        join = column.find_ancestor(exp.Join, exp.Select)
        last = next((n for n, s in enumerate(self.sources) if s.join is join), len(self.sources))
        visible = [
            s for n, s in enumerate(self.sources[: last + 1]) if not s.is_filter or n == last
        ]
        found = [
            (s, len(q))
            for s in visible
            for q in s.qualifiers
            if parts[: len(q)] == q and parts[len(q) :]
        ]
        found = [(s, at) for s, at in found if s.column(parts[at])][-1:]
        unqualified = [(s, 0) for s in visible if s.column(parts[0]) and parts[0] not in s.hidden]
        found = found or (
            unqualified[-1:] if unqualified and unqualified[-1][0].is_filter else unqualified
        )
        if len(found) > 1 and isinstance(
            column.find_ancestor(*_CLAUSES), exp.Where | exp.Join | exp.Alias
        ):
            raise InputError(f"several tables have a column {column.name}. Say which is meant.")
        if len(found) != 1:
            return
        [(source, at)] = found
        name = source.column(parts[at]) or ""
        reference: Any = self._reference(source, name)
        if at == 0 and source.flat[name] == name:
            # It may yet mean one of the SELECT's own aliases, which Spark is left to decide.
            column.meta[_OWNER] = reference.meta[_OWNER]
            return
        for part in column.parts[at + 1 :]:
            reference = exp.Dot(this=reference, expression=part.copy())
        column.replace(reference)


def _is_a_join(source: Any) -> bool:
    while isinstance(source, exp.Subquery) and not source.args.get("joins"):
        source = source.this
    return bool(source.args.get("joins")) and not isinstance(source, exp.Select)


def _is_expanded(star: Any) -> bool:
    """Return whether a star stands for columns, as that of count(*) does not."""
    if isinstance(holder := star.parent, exp.Column):
        return holder.arg_key == "expressions"
    is_count = isinstance(holder, exp.Anonymous) and holder.name.lower() == "count"
    return star.arg_key == "expressions" and not is_count


def _may_be_several(item: Node) -> bool:
    is_star = isinstance(item, exp.Star | exp.Column | exp.Dot) and item.is_star
    return is_star or isinstance(item, exp.Aliases) or generates_rows(item)


def _is_struct(node: Any) -> bool:
    return isinstance(node, exp.Struct) or (
        isinstance(node, exp.Anonymous) and node.name.lower() == "struct"
    )


def owners(node: Node) -> set[int | None]:
    """Return the numbers of the sources that an expression uses, with None for anything else."""
    return {each.meta.get(_OWNER) for each in in_scope(node) if isinstance(each, exp.Column)}


def renumber(node: Node, numbers: dict[int, int]) -> None:
    for column in in_scope(node):
        if isinstance(column, exp.Column) and _OWNER in column.meta:
            column.meta[_OWNER] = numbers[column.meta[_OWNER]]


def column_name(node: Any) -> str | None:
    """Return the name of a plain reference to one of the sources' columns."""
    if (
        isinstance(node, exp.Column)
        and _OWNER in node.meta
        and (not node.table or node.table.startswith(_JOINED))
    ):
        return node.name
    return None


def names_in(*nodes: Node) -> set[str]:
    """Return, in lower case, every name that may be a column's."""
    return {name for node in nodes for part in node.walk() for name in names_of(part)}


def names_of(node: Any) -> list[str]:
    """A column hides a function such as current_user, and IDENTIFIER('id') names one too."""
    if isinstance(node, exp.Column):
        return [part.name.lower() for part in node.parts]
    if isinstance(node, exp.Anonymous):
        is_name = node.name.lower() == "identifier"
        return [n for e in node.expressions for n in e.name.lower().split(".")] if is_name else []
    return [node.sql_name().lower()] if isinstance(node, exp.Func) else []
