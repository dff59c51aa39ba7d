"""The types of a statement's columns, found by name through its tables, subqueries and CTEs."""

import abc
from dataclasses import dataclass, replace
from typing import Any

from pyspark.errors import AnalysisException
from pyspark.sql import types as T
from sqlglot import exp

from sparkgeo.errors import InputError
from sparkgeo.schema.geometry_type import GeometryType
from sparkgeo.spatial_sql.runner import Runner
from sparkgeo.spatial_sql.tables import with_ctes


@dataclass(frozen=True)
class Typed:
    """What is known of an expression: a geometry, or a struct of `fields`, in `depth` arrays.

    Each result of a call in this statement `has_srid`, and other `computed` values may. Spark keeps
    the CRS of a `labelled` column in its metadata. A point of columns lon and lat `seems_lon_lat`.
    """

    geo_type: GeometryType | None = None
    fields: tuple[tuple[str, "Typed"], ...] = ()
    depth: int = 0
    is_wkb: bool = True
    has_srid: bool = False
    labelled: bool = False
    seems_lon_lat: bool = False
    is_text: bool = False

    @property
    def crs(self) -> str | None:
        return self.geo_type.crs if self.geo_type else None

    @property
    def edges(self) -> int:
        return self.geo_type.edges if self.geo_type else 0

    @property
    def computed(self) -> bool:
        return bool(self.geo_type and self.geo_type.computed)

    def nested(self, by: int = 0) -> "Typed":
        """Return the type of what Spark makes of this, which has lost its metadata."""
        return replace(self, depth=max(self.depth + by, 0), labelled=False)

    def field(self, name: str) -> "Typed":
        return (find(list(self.fields), name) or OTHER).nested(self.depth)


OTHER = Typed()
Columns = list[tuple[str, Typed]]
# Stands for any number of columns that could not be told.
UNTOLD = ("*", OTHER)


def find(columns: Columns, name: str) -> Typed | None:
    return next((typed for own, typed in columns if own.lower() == name.lower()), None)


def columns_in(schema: T.StructType) -> Columns:
    return [(field.name, _of_field(field)) for field in schema]


def _of_field(field: T.StructField) -> Typed:
    kind, depth = field.dataType, 0
    if geo_type := GeometryType.of(field):
        return Typed(geo_type, is_wkb=kind == T.BinaryType(), labelled=True)
    while isinstance(kind, T.ArrayType):
        kind, depth = kind.elementType, depth + 1
    if isinstance(kind, T.StructType):
        return Typed(fields=tuple(columns_in(kind)), depth=depth)
    return Typed(depth=depth, is_text=True) if isinstance(kind, T.StringType) else OTHER


def name_of(call: Any) -> str:
    return str(call.name if isinstance(call, exp.Anonymous) else call.key).lower()


def _renamed(columns: Columns, names: list[str]) -> Columns:
    if len(names) != len(columns) or UNTOLD in columns:
        return [(name, OTHER) for name in names] or columns
    return [(name, typed) for name, (_, typed) in zip(names, columns, strict=True)]


class Names(abc.ABC):
    """`aliases_used` are the ids of the items of a SELECT that the rest of it refers to."""

    def __init__(self, runner: Runner) -> None:
        self.runner, self.aliases_used = runner, set[int]()
        # The nodes are kept, so that none that is replaced gives its id to another.
        self._known: dict[int, tuple[Any, Columns]] = {}

    @abc.abstractmethod
    def type_of(self, node: Any) -> Typed: ...

    @abc.abstractmethod
    def united(self, operation: Any) -> Columns: ...

    def columns_of(self, node: Any) -> Columns:
        """Return the columns of a query, or of anything that may follow FROM."""
        if id(node) not in self._known:
            self._known[id(node)] = node, [UNTOLD]
            if isinstance(node, exp.CTE) and isinstance(node.this, exp.Union):
                # A recursive CTE sees itself as its first part.
                first = [(name, typed.nested()) for name, typed in self.columns_of(node.this.this)]
                self._known[id(node)] = node, _renamed(first, node.alias_column_names)
            found = [UNTOLD] if node.args.get("pivots") else self._columns(node)
            self._known[id(node)] = node, _renamed(found, node.alias_column_names)
        return self._known[id(node)][1]

    def every_column(self, query: Any) -> Columns:
        """Return a query's columns, asking Spark for those that its text does not tell."""
        if UNTOLD not in (told := self.columns_of(query)):
            return told
        try:
            found = columns_in(self.runner.run(with_ctes(query.copy(), query)).schema)
        except (AnalysisException, InputError):
            return told
        return [(name, find(told, name) or typed) for name, typed in found]

    def _columns(self, node: Any) -> Columns:
        if isinstance(node, exp.Select):
            return [column for item in node.expressions for column in self._item(node, item)]
        if isinstance(node, exp.SetOperation):
            return self.united(node)
        if isinstance(node, exp.Subquery | exp.CTE | exp.Lateral):
            return (
                [UNTOLD]
                if node.this.args.get("joins") and not isinstance(node.this, exp.Query)
                else self.columns_of(node.this)
            )
        if isinstance(node, exp.Table) and isinstance(node.this, exp.Func):
            return self.columns_of(node.this)
        if isinstance(node, exp.Func):
            return self._generated(node) or [UNTOLD]
        if isinstance(node, exp.Table):
            return self.columns_of(cte) if (cte := _cte_named(node)) else self.table(node)
        return [UNTOLD]

    def table(self, node: Any) -> Columns:
        try:
            return columns_in(self.runner.table(node).schema)
        except AnalysisException:
            return [UNTOLD]  # Spark will say why, in its own time

    def _generated(self, call: Any) -> Columns:
        name = name_of(call).removesuffix("_outer")
        if name not in ("explode", "posexplode", "inline"):
            return [("id", OTHER)] if name == "range" else []
        member = self.type_of(next(call.iter_expressions())).nested(-1)
        if name == "inline":
            return [(own, typed.nested()) for own, typed in member.fields] or [UNTOLD]
        return [("pos", OTHER)] * (name == "posexplode") + [("col", member)]

    def _item(self, select: Any, item: Any) -> Columns:
        if item.is_star and not isinstance(item, exp.Query):
            return self._starred(select, item)
        if isinstance(item, exp.Aliases):
            return _renamed(self._generated(item.this), [each.name for each in item.aliases])
        if generated := self._generated(item.unalias()):
            return _renamed(generated, [item.alias] if item.alias else [])
        return [(item.output_name, self.type_of(item.unalias()))]

    def _starred(self, select: Any, item: Any) -> Columns:
        star, columns = item.find(exp.Star), Columns()
        if star is not item:
            owners = (
                s for s in _sources(select) if s.alias_or_name.lower() == item.text("table").lower()
            )
            columns = next(map(self.columns_of, owners), []) or self._fields(select, item)
        for source in _sources(select) if star is item else ():
            join, own = source.parent, self.columns_of(source)
            if not isinstance(join, exp.Join):
                columns = columns + own
            elif join.kind not in ("SEMI", "ANTI"):
                columns = _merged(join, columns, own)
        left_out = {each.name.lower() for each in star.args.get("except_") or []}
        if any(
            isinstance(each, exp.Column) and each.table for each in star.args.get("except_") or []
        ):
            return [UNTOLD]
        return [each for each in columns if each[0].lower() not in left_out]

    def _fields(self, select: Any, item: Any) -> Columns:
        """Return what a star after the name of a struct stands for."""
        path = [part.name for part in item.parts[:-1]] if isinstance(item, exp.Column) else []
        struct = (path and self._in_select(select, item, item, path)) or OTHER
        return [(name, typed.nested()) for name, typed in struct.fields] or [UNTOLD]

    def resolved(self, column: Any) -> Typed:
        parts = [part.name for part in column.parts]
        inner, outer = column, column.parent
        while outer is not None:
            if isinstance(outer, exp.Lambda) and (found := self.bound(outer, parts[0])):
                return _reached(found, parts[1:])
            if isinstance(outer, exp.Select) and inner.arg_key not in ("with_", "from_"):
                if (found := self._in_select(outer, inner, column, parts)) is not None:
                    return found
            if isinstance(outer, exp.SetOperation) and inner.arg_key == "order":
                return _reached(find(self.columns_of(outer), parts[0]) or OTHER, parts[1:])
            inner, outer = outer, outer.parent
        return OTHER

    def bound(self, function: Any, name: str) -> Typed | None:
        """A lambda's first variable is a member of the array that its caller takes first."""
        names = [each.name.lower() for each in function.expressions]
        if name.lower() not in names:
            return None
        over_array = name_of(function.parent) in ("transform", "filter", "exists", "forall")
        if not over_array or names.index(name.lower()):
            return OTHER
        return self.type_of(next(function.parent.iter_expressions())).nested(-1)

    def _in_select(self, select: Any, clause: Any, column: Any, parts: list[str]) -> Typed | None:
        sources = []
        for source in _sources(select):
            if source is clause or (source.parent is clause and _holds(source, column)):
                break  # a source sees only those before it
            is_filter = isinstance(source.parent, exp.Join) and source.parent.kind in (
                "SEMI",
                "ANTI",
            )
            sources += [source] if not is_filter or source.parent is clause else []
        for source in sources:
            for at, part in enumerate(parts[:-1]):
                if part.lower() == source.alias_or_name.lower():
                    if found := find(self.columns_of(source), parts[at + 1]):
                        return _reached(found, parts[at + 2 :])
        shown = [each for source in sources for each in self.columns_of(source)]
        own = find(shown, parts[0])
        items = select.expressions[: clause.index if clause.arg_key == "expressions" else None]
        alias = next((each for each in items if each.alias.lower() == parts[0].lower()), None)
        if alias and clause.arg_key not in ("where", "joins", "laterals"):
            if clause.arg_key in ("order", "sort") or not (own or UNTOLD in shown):
                self.aliases_used.add(id(alias))
                own = self._item(select, alias)[0][1]
        return _reached(own, parts[1:]) if own else OTHER if UNTOLD in shown else None


def _reached(typed: Typed, path: list[str]) -> Typed:
    return _reached(typed.field(path[0]), path[1:]) if path else typed


def _holds(outer: Any, node: Any) -> bool:
    return node is outer or (node.parent is not None and _holds(outer, node.parent))


def _sources(select: Any) -> list[Any]:
    clauses = [select.args.get("from_"), *(select.args.get("joins") or [])]
    return [each.this for each in clauses if each] + (select.args.get("laterals") or [])


def _merged(join: Any, left: Columns, right: Columns) -> Columns:
    """USING and NATURAL put the columns that they merge first."""
    names = [each.name.lower() for each in join.args.get("using") or []]
    names += [name.lower() for name, _ in left if join.method and find(right, name)]
    shared = [(name, (find(left, name) or OTHER).nested()) for name in names]
    return shared + [each for each in left + right if each[0].lower() not in names]


def _cte_named(table: Any) -> Any:
    inner, outer = table, None if table.db else table.parent
    while outer is not None:
        if isinstance(outer, exp.With):
            visible = outer.expressions[: inner.index + bool(outer.recursive)]
        else:
            visible = (
                outer.args["with_"].expressions
                if outer.args.get("with_") and inner.arg_key != "with_"
                else []
            )
        for cte in visible:
            if cte.alias.lower() == table.name.lower():
                return cte
        inner, outer = outer, outer.parent
    return None
