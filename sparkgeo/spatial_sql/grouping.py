"""Planning a SELECT that aggregates geometries, so that our tasks do its grouping.

Its keys and lists become the columns of a view. With any aggregate but those and count(*), the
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
from sparkgeo.operators.grouping import WEIGHT, Combine, Grouping
from sparkgeo.plan.relation import Relation
from sparkgeo.planner.relations import files_read, relation_of
from sparkgeo.schema.geometry_type import GeometryType
from sparkgeo.schema.types import PLAIN_TYPES, XY_TYPE
from sparkgeo.spark.lineage.labels import made_from
from sparkgeo.spatial_sql.runner import Runner
from sparkgeo.spatial_sql.scope import names_in
from sparkgeo.spatial_sql.splicing import text_of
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
from sparkgeo.spatial_sql.tables import is_recursive, with_ctes
from sparkgeo.stages.groups import grouped_rows

_INPUTS = ("from_", "joins", "laterals", "where")
_CLAUSES = {*_INPUTS, "expressions", "with_", "group", "having", "order", "limit"}
_MAY_BE_KEYS = (exp.Column, exp.Func, exp.Binary)
# The function that each aggregate applies to its group's list.
_OF_LIST = {"ST_Union_Agg": "ST_Union", "ST_Collect_Agg": "ST_Collect"}


def plan_grouping(runner: Runner, select: exp.Select) -> exp.Select | None:
    """Return a SELECT of the same rows, if this one's grouping is for our tasks to do."""
    group = select.args.get("group") or exp.Group()
    if not any(_listed(node) for item in select.expressions for node in item.walk()):
        return None
    if not (is_plain_grouping(group) and {"from_"} <= clauses_of(select) <= _CLAUSES):
        return None
    if defines_view(select.root()) or is_recursive(select) or runner.is_case_sensitive:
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


def _is_a_count(node: Any) -> bool:
    is_count = isinstance(node, exp.Anonymous) and node.name.lower() == "count"
    is_bare = is_count and not isinstance(node.parent, exp.Window | exp.Filter)
    return is_bare and list(map(text_of, node.expressions)) in (["*"], ["1"])


class _Grouped:
    def __init__(self, runner: Runner, select: exp.Select) -> None:
        self.runner, self.select = runner, select
        self.aliases = {item.alias.lower(): item.this for item in select.expressions if item.alias}

    def _run(self, query: exp.Select) -> DataFrame:
        return self.runner.run(with_ctes(query, self.select))

    def _inputs(self, items: list[Any]) -> DataFrame:
        copy = self.select.copy()
        return self._run(exp.Select(expressions=items, **{k: copy.args.get(k) for k in _INPUTS}))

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
        names = self._run(select.copy()).columns
        parts = [*select.expressions, *filter(None, map(select.args.get, ("having", "order")))]
        nodes = [node for part in parts for node in part.walk()]
        if any(isinstance(n, exp.Query | exp.Window) for n in nodes) or len(names) != len(
            select.expressions
        ):
            return None
        keys = {text_of(key): key for key in map(self._key, group)}
        if any(map(names_its_parts, nodes)) or self._has_doubtful_alias(keys):
            return None
        calls = list(filter(_listed, nodes))
        values = {text_of(_listed(call)): _listed(call) for call in calls}
        items = [*keys.values(), *values.values()]
        relation = relation_of(self._inputs([exp.paren(item) for item in items]), "sparkgeo_")
        self.keys = dict(zip(keys, relation.names, strict=False))
        self.lists = dict(zip(values, relation.names[len(keys) :], strict=True))
        self.fields = relation.fields
        if not self._are_plain():
            return None
        others = {text_of(_listed(call)) for call in calls if not is_call(call, "ST_Union_Agg")}
        combines = {n: None if text in others else self._union(n) for text, n in self.lists.items()}
        rows = self._groups(relation, Grouping(tuple(self.keys.values()), combines))
        planned = self._over(self.runner.view(rows, "sparkgeo_groups"), names)
        return planned if self._run(planned.copy()).schema else None

    def _has_doubtful_alias(self, keys: dict[str, Any]) -> bool:
        """Return whether a name may mean a key under another spelling, or a random result."""
        having, in_keys = self.select.args.get("having"), names_in(*keys.values())

        def is_settled(node: Any) -> bool:
            return bool(_listed(node)) or (isinstance(node, _MAY_BE_KEYS) and text_of(node) in keys)

        for part in [*self.select.expressions, *filter(None, [having])]:
            for node in part.walk(prune=is_settled):
                if self._is_alias(node) and not is_settled(node):
                    calls = self.aliases[node.name.lower()].find_all(exp.Anonymous)
                    is_known = all(function_of(c) or _listed(c) or _is_a_count(c) for c in calls)
                    if node.name.lower() in in_keys or not is_known:
                        return True
        return False

    def _are_plain(self) -> bool:
        """Arrow must tell keys apart as Spark does, and a list's members lose their metadata."""
        keys = [self.fields[name].dataType for name in self.keys.values()]
        values = [self.fields[name] for name in self.lists.values()]
        return (
            all(isinstance(kind, PLAIN_TYPES) or kind == T.StringType() for kind in keys)
            and not any(isinstance(kind, T.FloatType | T.DoubleType) for kind in keys)
            and all(each.dataType in (T.BinaryType(), T.StringType(), XY_TYPE) for each in values)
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
        rows = made_from(grouped_rows(relation, grouping), files_read(relation))
        if not grouping.keys:  # no rows at all make one group too
            lists = (F.flatten(F.collect_list(name)).alias(name) for name in grouping.values)
            return rows.agg(*lists, F.coalesce(F.sum(WEIGHT), F.lit(0)).alias(WEIGHT))
        keys = (
            F.col(name).alias(name, metadata=self.fields[name].metadata) for name in grouping.keys
        )
        return rows.select(*keys, *grouping.values, WEIGHT)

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
        elif order:
            # Spark computes the rows below a sort twice, down to the last shuffle.
            planned.set("hint", exp.Hint(expressions=[exp.var("REBALANCE")]))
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
            return named(WEIGHT) if _is_a_count(node) else node

        return root.transform(replaced)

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
