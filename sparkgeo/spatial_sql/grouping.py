"""Planning a SELECT that aggregates geometries or a join's rows, so that tasks do its grouping.

Its keys, lists and totals become the columns of a view. With any aggregate that is left over, the
new SELECT fails Spark's analysis, and the old one stands.
"""

from typing import Any

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T
from sqlglot import exp

from sparkgeo.errors import InputError
from sparkgeo.functions.calls import Call, Constant
from sparkgeo.functions.table import FUNCTIONS
from sparkgeo.functions.udfs import computing
from sparkgeo.geometry.crs import number_of
from sparkgeo.operators.grouping import Combine, Grouping
from sparkgeo.operators.totals import COUNT, has_states
from sparkgeo.plan.nodes import Exchange
from sparkgeo.plan.relation import Relation
from sparkgeo.planner.relations import files_read, relation_of
from sparkgeo.schema.geometry_type import GeometryType
from sparkgeo.schema.types import PLAIN_TYPES, XY_TYPE
from sparkgeo.spark.lineage.labels import labelled, made_from
from sparkgeo.spatial_sql.conditions import is_stable
from sparkgeo.spatial_sql.runner import Runner
from sparkgeo.spatial_sql.scope import names_in
from sparkgeo.spatial_sql.syntax import (
    clauses_of,
    defines_view,
    function_of,
    gathers,
    is_call,
    is_plain_grouping,
    named,
    names_its_parts,
    without_parsing,
)
from sparkgeo.spatial_sql.tables import cte_of, is_recursive, with_ctes, without_sql
from sparkgeo.sql_text.parser import parse
from sparkgeo.sql_text.splicing import text_of
from sparkgeo.stages.groups import grouped, totals_repay
from sparkgeo.stages.pipelines import exchanged
from sparkgeo.stages.states import measures_of, total_sql

_INPUTS = ("from_", "joins", "laterals", "where")
_CLAUSES = {*_INPUTS, "expressions", "with_", "group", "having", "order", "limit"}
_MAY_BE_KEYS = (exp.Column, exp.Func, exp.Binary)
_TOTALS = {"avg": "mean"} | {name: name for name in ("count", "sum", "mean", "min", "max")}
# The function that each aggregate applies to its group's list.
_OF_LIST = {"ST_Union_Agg": "ST_Union", "ST_Collect_Agg": "ST_Collect"}


def plan_grouping(runner: Runner, select: exp.Select) -> exp.Select | None:
    """Return a SELECT of the same rows, if this one's grouping is for our tasks to do."""
    group = select.args.get("group") or exp.Group()
    nodes = [node for item in select.expressions for node in item.walk()]
    if not any(map(_listed, nodes)) and not (
        any(map(_total, nodes)) and _reads_a_join(runner, select)
    ):
        return None
    if not (is_plain_grouping(group) and {"from_"} <= clauses_of(select) <= _CLAUSES):
        return None
    if defines_view(select.root()) or is_recursive(select) or not runner.resolves_as_usual:
        return None
    try:
        return _Grouped(runner, select).planned(group.expressions)
    except (AnalysisException, InputError):
        return None


def _listed(node: Any) -> Any:
    """Return the geometry that an aggregate gathers into a list."""
    if not (gathers(node) and (function_of(node) or function_of(node.parent))):
        return None
    [value, *others] = node.expressions or [None]
    is_odd = others or isinstance(value, exp.Distinct | exp.Order)
    is_odd = is_odd or isinstance(node.parent, exp.Window | exp.Filter)
    return None if is_odd else without_parsing(value)


def _total(node: Any) -> tuple[str, Any] | None:
    """Return the function and the argument of a plain total. That of count(*) is None."""
    function = _TOTALS.get(node.name.lower()) if isinstance(node, exp.Anonymous) else None
    is_odd = isinstance(node.parent, exp.Window | exp.Filter | exp.Dot | exp.IgnoreNulls)
    if not function or is_odd or len(node.expressions) != 1:
        return None
    [value] = node.expressions
    if value.find(exp.Distinct, exp.Order):
        return None
    if function == "count" and (type(value) is exp.Star or value.is_int):
        return None if any(value.args.values()) and value.is_star else (function, None)
    return None if value.find(exp.Star) else (function, value)


def _reads_a_join(runner: Runner, select: exp.Select) -> bool:
    """Return whether the SELECT's one table is, or is picked from, a view of pairs."""
    source = select.args.get("from_") and select.args["from_"].this
    if not source or select.args.get("joins") or select.args.get("laterals"):
        return False
    inner = (cte_of(source) or source).this
    if isinstance(inner, exp.Select):
        return _reads_a_join(runner, inner)
    return source.name in runner.views and runner.has_joined


class _Grouped:
    def __init__(self, runner: Runner, select: exp.Select) -> None:
        self.runner, self.select = runner, select
        self.aliases = {item.alias.lower(): item.this for item in select.expressions if item.alias}

    def _run(self, query: exp.Select) -> DataFrame:
        return self.runner.run(with_ctes(query, self.select))

    def _inputs(self, items: list[Any]) -> DataFrame:
        copy = self.select.copy()
        named_items = [
            exp.alias_(exp.paren(item), f"sparkgeo_{at}") for at, item in enumerate(items)
        ]
        query = exp.Select(expressions=named_items, **{k: copy.args.get(k) for k in _INPUTS})
        if not any(function_of(node) for item in items for node in item.walk()):
            query.parent = self.select  # to see its CTEs
            if (rows := without_sql(self.runner, query)) is not None:
                return rows
        return self._run(query.copy())

    def _key(self, key: Any) -> Any:
        """Return the expression that a key stands for. A table's column goes before an alias."""
        if key.is_int:
            return self.select.expressions[key.to_py() - 1].unalias()
        if self._is_alias(key):
            try:
                _ = self._inputs([key.copy()]).schema
            except AnalysisException:
                return self.aliases[key.name.lower()]
        return key

    def _is_alias(self, node: Any) -> bool:
        return isinstance(node, exp.Column) and not node.table and node.name.lower() in self.aliases

    def planned(self, group: list[Any]) -> exp.Select | None:
        select = self.select
        parts = [*select.expressions, *filter(None, map(select.args.get, ("having", "order")))]
        nodes = [node for part in parts for node in part.walk()]
        if any(isinstance(n, exp.Query | exp.Window) or names_its_parts(n) for n in nodes):
            return None
        keys = {text_of(key): key for key in map(self._key, group)}
        if self._has_doubtful_alias(keys):
            return None
        calls, totals = list(filter(_listed, nodes)), list(filter(None, map(_total, nodes)))
        values = {text_of(_listed(call)): _listed(call) for call in calls}
        summed = {text_of(value): value for _, value in totals if value is not None}
        items = [*keys.values(), *values.values(), *summed.values()]
        if not all(map(is_stable, items)):
            return None
        rows = self._inputs(items or [exp.true()])
        relation = relation_of(rows, "sparkgeo_")
        names = iter(relation.names)
        self.keys, self.lists, self.summed = (
            dict(zip(each, names, strict=False)) for each in (keys, values, summed)
        )
        self.fields = relation.fields
        wanted = [(self.summed[text_of(v)], function) for function, v in totals if v is not None]
        if not self._are_plain(wanted) or not (calls or totals_repay(relation, relation.names)):
            return None
        fields = self._run(select.copy()).schema.fields
        if len(fields) != len(select.expressions):
            return None
        others = {text_of(_listed(call)) for call in calls if not is_call(call, "ST_Union_Agg")}
        combines = {n: None if text in others else self._union(n) for text, n in self.lists.items()}
        grouping = Grouping(tuple(self.keys.values()), combines, measures_of(relation, wanted))
        view = self.runner.view(self._groups(relation, grouping), "sparkgeo_groups")
        planned = self._over(view, [field.name for field in fields])
        kinds = [
            [f.dataType.simpleString() for f in each]
            for each in (fields, self._run(planned.copy()).schema)
        ]
        return planned if kinds[0] == kinds[1] else None

    def _has_doubtful_alias(self, keys: dict[str, Any]) -> bool:
        """Return whether a name may mean a key under another spelling, or a random result."""
        having, in_keys = self.select.args.get("having"), names_in(*keys.values())

        def is_settled(node: Any) -> bool:
            return bool(_listed(node) or _total(node)) or (
                isinstance(node, _MAY_BE_KEYS) and text_of(node) in keys
            )

        for part in [*self.select.expressions, *filter(None, [having])]:
            for node in part.walk(prune=is_settled):
                if self._is_alias(node) and not is_settled(node):
                    calls = self.aliases[node.name.lower()].find_all(exp.Anonymous)
                    is_known = all(function_of(c) or _listed(c) or _total(c) for c in calls)
                    if node.name.lower() in in_keys or not is_known:
                        return True
        return False

    def _are_plain(self, totals: list[tuple[str, str]]) -> bool:
        """Arrow must tell keys apart as Spark does, and a list's members lose their metadata."""
        keys = [self.fields[name].dataType for name in self.keys.values()]
        values = [self.fields[name] for name in self.lists.values()]
        return (
            all(isinstance(kind, PLAIN_TYPES) or kind == T.StringType() for kind in keys)
            and not any(isinstance(kind, T.FloatType | T.DoubleType) for kind in keys)
            and all(each.dataType in (T.BinaryType(), T.StringType(), XY_TYPE) for each in values)
            and all(has_states(self.fields[name].dataType, function) for name, function in totals)
            and not any(each and each.spherical for each in map(GeometryType.of, values))
        )

    def _srid(self, name: str) -> int:
        return number_of((GeometryType.of(self.fields[name]) or GeometryType()).crs)

    def _union(self, name: str) -> Combine | None:
        if self.fields[name].dataType != T.BinaryType():
            return None
        stated = Call("sparkgeo_stated", (None, Constant(self._srid(name))))
        return computing(
            FUNCTIONS["st_union"], Call("st_union", (stated if self._srid(name) else None,))
        )

    def _groups(self, relation: Relation, grouping: Grouping) -> DataFrame:
        groups, files = grouped(relation, grouping), files_read(relation)
        rows = exchanged(groups) if isinstance(groups, Exchange) else groups
        if keys := {n: m for n in grouping.keys if (m := self.fields[n].metadata)}:
            rows = rows.select(*(F.col(n).alias(n, metadata=keys.get(n, {})) for n in rows.columns))
        if isinstance(groups, Exchange):
            return labelled(rows, groups, list(groups.types), files)
        return made_from(rows, files)

    def _over(self, view: exp.Table, names: list[str]) -> exp.Select:
        """Return the SELECT as it reads the groups."""
        args = self.select.args
        items = [self._read(item.unalias()) for item in self.select.expressions]
        results = [
            exp.alias_(item, name, quoted=True) for item, name in zip(items, names, strict=True)
        ]
        planned = exp.Select(expressions=results, from_=exp.From(this=view))
        if having := args.get("having"):
            planned.set("where", exp.Where(this=self._read(having.this, "having")))
        if order := args.get("order"):
            planned.set("order", self._read(order, "order"))
        if limit := args.get("limit"):
            planned.set("limit", limit.copy())
        return planned

    def _read(self, root: Any, clause: str = "") -> Any:
        def replaced(node: Any) -> Any:
            if clause == "order" and self._is_alias(node):
                return node
            if value := _listed(node):
                return self._aggregate(node, self.lists[text_of(value)])
            if isinstance(node, _MAY_BE_KEYS) and text_of(node) in self.keys:
                return named(self.keys[text_of(node)])
            if clause == "having" and self._is_alias(node):
                return exp.paren(self._read(self.aliases[node.name.lower()]))
            return self._totalled(*total) if (total := _total(node)) else node

        return root.transform(replaced)

    def _totalled(self, function: str, value: Any) -> Any:
        if value is None:
            return named(COUNT)
        name = self.summed[text_of(value)]
        sql = total_sql(name, self.fields[name].dataType, function, is_merged=True)
        return exp.paren(parse(f"SELECT {sql}").expressions[0])

    def _aggregate(self, call: Any, name: str) -> Any:
        members: Any = named(name)
        if not (function := function_of(call)):
            return members
        if srid := self._srid(name):
            members = exp.Anonymous(
                this="sparkgeo_stated", expressions=[members, exp.convert(srid)]
            )
        return exp.Anonymous(
            this=_OF_LIST[function.alias_of or function.name], expressions=[members]
        )
