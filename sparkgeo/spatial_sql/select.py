"""Planning one SELECT: its tables are filtered and joined in order, and become one view."""

from pyspark.sql import DataFrame
from sqlglot import exp

from sparkgeo.spatial_sql.conditions import Spatial, is_lookup, is_movable, is_stable
from sparkgeo.spatial_sql.runner import Runner
from sparkgeo.spatial_sql.scope import (
    Scope,
    joined_alias,
    names_in,
    owners,
    refusal,
    renumber,
)
from sparkgeo.spatial_sql.steps import Steps, turned_kind
from sparkgeo.spatial_sql.syntax import (
    Node,
    all_of,
    comparisons_in,
    conjuncts,
    defines_view,
    function_of,
    in_scope,
    is_call,
    named,
    without_parsing,
)
from sparkgeo.spatial_sql.tables import held, is_recursive, reshaped
from sparkgeo.sql_text.splicing import text_of

_REMEDY = (
    "Join on one predicate with a geometry from each side, and add other conditions with AND. "
    "To test every pair all the same, write CROSS JOIN."
)


def plan_select(runner: Runner, select: exp.Select) -> bool:
    """Return whether the SELECT now reads one view in place of its tables."""
    joins = select.args.get("joins") or []
    conditions = [select.args.get("where"), *(join.args.get("on") for join in joins)]
    if not select.args.get("from_") or not any(
        each and comparisons_in(each) for each in conditions
    ):
        return False
    for join in joins:
        merges = join.method or (join.args.get("using") and join.side in ("RIGHT", "FULL"))
        pivots = join.args.get("pivots") or join.this.args.get("pivots")
        if merges or pivots or isinstance(join.this, exp.Lateral):
            if all(each.kind == "CROSS" or each.method or each.args.get("using") for each in joins):
                return False
            raise refusal(
                "put its PIVOT, or its NATURAL, LATERAL or outer USING join, in another subquery."
            )
    if is_recursive(select):
        raise refusal("it is in a recursive step. Find the pairs in an earlier CTE, and join that.")
    if defines_view(select.root()):
        # Spark must run the view's own text each time. Planning a copy shows whether it can.
        trial = select.copy()
        trial.parent = select.parent
        select = trial
    _Select(runner, select).plan()
    return not defines_view(select.root())


class _Select:
    def __init__(self, runner: Runner, select: exp.Select) -> None:
        self.runner, self.select, self.steps = runner, select, Steps(runner, select)
        self.alias = joined_alias(select)
        self.sources = Scope(runner, select).sources
        self.where = conjuncts(select.args.get("where"))
        self.on = [conjuncts(source.join and source.join.args.get("on")) for source in self.sources]
        for part in ("where", "joins", "from_"):
            select.set(part, None)
        if not any(self.on) and all(source.kind == "inner" for source in self.sources):
            self._order_by_links()

    def _order_by_links(self) -> None:
        """Take tables that are listed with commas so that each, if it can, joins an earlier one."""
        order, rest = [0], list(range(1, len(self.sources)))
        links = [used for used in map(owners, self.where) if len(used) > 1]
        while rest:
            linked = (n for n in rest if any(used - set(order) == {n} for used in links))
            order.append(next(linked, rest[0]))
            rest.remove(order[-1])
        self.sources = [self.sources[number] for number in order]
        for condition in self.where:
            renumber(condition, {old: new for new, old in enumerate(order)})

    def _shown(self, node: Node) -> str:
        return text_of(node).replace(f"`{self.alias}`.", "")

    def _needed(self, *more: Node) -> set[str]:
        rest = [v for k, v in self.select.args.items() if v and k != "with_"]
        nodes = [node for value in rest for node in (value if isinstance(value, list) else [value])]
        waiting = [*self.where, *(condition for each in self.on for condition in each)]
        return names_in(*(n for n in nodes if isinstance(n, exp.Expression)), *waiting, *more)

    def plan(self) -> None:
        self._refuse_correlation()
        rows = self._source(0, self._take_where({0}, 0))
        for number in range(1, len(self.sources)):
            rows = self._join(rows, number)
            if number + 1 < len(self.sources):
                rows = self._filtered(rows, self._take_where(set(range(number + 1)), number))
        needed = self._needed()
        kept = [name for name in rows.columns if name.lower() in needed] or rows.columns[:1]
        rows = reshaped(rows, {name: name for name in kept})
        self.select.from_(self.runner.view(rows, self.alias), copy=False)
        if self.where:
            self.select.where(all_of(self.where), copy=False)

    def _refuse_correlation(self) -> None:
        if self.select.find_ancestor(exp.Select) and not self.select.args.get("laterals"):
            known = {name.lower() for source in self.sources for name in source.frame.columns}
            for condition in [*self.where, *(each for on in self.on for each in on)]:
                for call in comparisons_in(condition):
                    outer = (
                        c for c in in_scope(call) if isinstance(c, exp.Column) and None in owners(c)
                    )
                    if any(c.table or c.name.lower() not in known for c in outer) and owners(
                        call
                    ) - {None}:
                        raise refusal(
                            f"{self._shown(call)} uses a column from outside its subquery. Write "
                            "it as a JOIN, or as EXISTS over one table."
                        )

    def _take(self, conditions: list[Node], sources: set[int]) -> list[Node]:
        """Remove and return the conditions that can be tested on these sources alone."""
        # To filter a KNN join's candidates beforehand would change which are the nearest.
        waiting = (Spatial.of(c) for c in [*self.where, *(each for on in self.on for each in on)])
        searched = {n for s in waiting if s and s.predicate == "nearest" for n in owners(s.b)}
        taken = [
            condition
            for condition in conditions
            if is_movable(condition) and owners(condition) <= sources - searched
            if not self._has_correlated_query(condition)
        ]
        conditions[:] = [each for each in conditions if not any(each is other for other in taken)]
        return taken

    def _has_correlated_query(self, condition: Node) -> bool:
        """Any subquery but a spatial predicate's argument may look outward."""
        spatial = Spatial.of(condition)
        outward = any(
            c.table == self.alias
            for q in condition.find_all(exp.Query)
            for c in q.find_all(exp.Column)
        )
        return bool(condition.find(exp.Query)) and (outward or not spatial)

    def _is_final(self, after: int) -> bool:
        """Return whether no later join brings back rows that WHERE has removed."""
        return all(source.kind not in ("right", "full") for source in self.sources[after + 1 :])

    def _take_where(self, sources: set[int], after: int) -> list[Node]:
        return self._take(self.where, sources) if self._is_final(after) else []

    def _source(self, number: int, conditions: list[Node]) -> DataFrame:
        source, needed = self.sources[number], self._needed(*conditions)
        kept = {flat: name for name, flat in source.flat.items() if flat.lower() in needed}
        frame = source.frame
        first = {source.flat[frame.columns[0]]: frame.columns[0]}
        return self._filtered(reshaped(frame, kept or first), conditions)

    def _filtered(self, frame: DataFrame, conditions: list[Node]) -> DataFrame:
        if defines_view(self.select.root()):
            return frame
        # Plain conditions go first, so that a row which they drop is never parsed.
        plain = [each for each in conditions if not any(map(function_of, each.walk()))]
        frame, rest = self.steps.where(frame, plain), []
        for condition in (each for each in conditions if not any(each is p for p in plain)):
            if (spatial := _as_filter(condition)) and not spatial.whole:
                # Both our filter and Spark's will need their values.
                for query in [n for n in in_scope(condition) if isinstance(n, exp.Subquery)]:
                    query.replace(held(self.runner, query.this, self.select).subquery())
            if spatial := _as_filter(condition):
                frame = self.steps.filter(frame, spatial)
            rest += [] if spatial and spatial.whole else [condition]
        return self.steps.where(frame, rest)

    def _join(self, left: DataFrame, number: int) -> DataFrame:
        kind, on = self.sources[number].kind, self.on[number]
        ours, theirs = set(range(number)), {number}
        pushed = self._take(on, theirs) if kind not in ("right", "full") else []
        if kind in ("inner", "cross"):
            pushed += self._take_where(theirs, number)
        right = self._source(number, pushed)
        usable = [*on, *(self.where if kind == "inner" and self._is_final(number) else [])]
        found = (Spatial.of(each) for each in usable if is_movable(each))
        drivers = sorted(
            (s for s in found if s and s.links(ours, theirs)),
            key=lambda s: s.predicate != "nearest",
        )
        by_cell = kind == "inner" and any(is_lookup(each, ours, theirs, True) for each in usable)
        by_key = any(is_lookup(each, ours, theirs, False) for each in on) and not any(
            map(comparisons_in, on)
        )
        nearest = drivers and drivers[0].predicate == "nearest"
        if not drivers or (not nearest and (kind == "cross" or by_cell or by_key)):
            if kind != "cross" and not any(is_lookup(each, ours, theirs, False) for each in usable):
                self._refuse_cross_join(on, ours, theirs)
            self.on[number] = []
            calls = (node for each in on for node in in_scope(each) if function_of(node))
            if kind in ("inner", "cross") or not any(
                owners(call) & ours and owners(call) & theirs for call in calls
            ):
                return self.steps.plain_join(left, right, kind, on)
            self._refuse_in_view()
            # Spark runs a Python function of both sides only in an inner join.
            return self.steps.outer_by_ids(
                [left, right],
                kind,
                lambda sides, _: self.steps.plain_join(sides[0], sides[1], "inner", on),
            )
        self._refuse_in_view()
        spatial = drivers[0]
        for conditions in (on, self.where) if spatial.whole else ():
            conditions[:] = [each for each in conditions if each is not spatial.condition]
        self.on[number] = []
        return self._spatial_join(
            [left, right], "inner" if kind == "cross" else kind, spatial, on, ours
        )

    def _refuse_in_view(self) -> None:
        if defines_view(self.select.root()):
            raise refusal(
                "a view of it would not follow later changes to its tables. To keep its rows as "
                "they are now, use CREATE TABLE ... AS, or createOrReplaceTempView on the result."
            )

    def _refuse_cross_join(self, on: list[Node], ours: set[int], theirs: set[int]) -> None:
        for condition in [*on, *self.where]:
            for call in comparisons_in(condition):
                used = owners(call)
                if used & theirs and (used & ours or None in used):
                    shown = self._shown(condition)
                    if None in used and not self.select.args.get("laterals"):
                        raise refusal(f"{shown} names a column that none of its tables has.")
                    raise refusal(f"{shown} would be tested on every pair of rows. {_REMEDY}")

    def _spatial_join(
        self, frames: list[DataFrame], kind: str, spatial: Spatial, rest: list[Node], ours: set[int]
    ) -> DataFrame:
        theirs = {max(ours) + 1}
        if not owners(spatial.a) <= ours:
            spatial = spatial.turned() or spatial
        is_turned, nearest = not owners(spatial.a) <= ours, spatial.predicate == "nearest"
        how = turned_kind(kind) if is_turned else kind
        if kind == "inner":
            # Where an ST_KNN join has more conditions, they filter its neighbours.
            usable = (
                [] if nearest else [*rest, *(self.where if self._is_final(max(theirs)) else [])]
            )
            links = [
                c
                for c in usable
                if _may_prune(c)
                and owners(c) <= ours | theirs
                and owners(c) & ours
                and owners(c) & theirs
            ]
            return self._paired(frames, how, spatial, rest, links, ours, set())
        direct = all(map(_is_plain, rest)) and not (is_turned and kind in ("semi", "anti"))
        if not direct or (nearest and (rest or how != "left")):
            return self.steps.outer_by_ids(
                frames,
                kind,
                lambda sides, ids: self._paired(sides, "inner", spatial, rest, [], ours, ids),
            )
        return self._paired(frames, how, spatial, [], rest, ours, set())

    def _paired(
        self,
        frames: list[DataFrame],
        how: str,
        spatial: Spatial,
        rest: list[Node],
        links: list[Node],
        ours: set[int],
        ids: set[str],
    ) -> DataFrame:
        is_turned = not owners(spatial.a) <= ours
        amount = owners(spatial.amount) if spatial.amount else set()
        amount_side = int((amount <= ours) == is_turned) if amount else None
        measured = self.steps.fresh_name()
        if spatial.predicate == "nearest" and not ids:
            self._reuse_distance(spatial, measured)
        needed = ids | (names_in(*rest) if ids else self._needed(*rest))
        sides = frames[::-1] if is_turned else frames
        rows = self.steps.spatial_join(sides, how, spatial, amount_side, links, needed, measured)
        return self.steps.where(rows, rest)

    def _reuse_distance(self, spatial: Spatial, measured: str) -> None:
        """A nearest-neighbour join has already measured its pairs."""
        on_ground = spatial.in_metres and self.steps.constant(spatial.in_metres)
        pair = {text_of(without_parsing(each)) for each in (spatial.a, spatial.b)}
        for node in list(in_scope(self.select)):
            if is_call(node, "ST_DistanceSpheroid" if on_ground else "ST_Distance"):
                if {text_of(without_parsing(each)) for each in node.expressions} == pair:
                    node.replace(named(measured, self.alias))


def _as_filter(condition: Node) -> Spatial | None:
    """Return a test against a constant geometry, with the column first."""
    spatial = Spatial.of(condition)
    if spatial and not owners(spatial.a):
        spatial = spatial.turned()
    if spatial is None or spatial.predicate == "nearest":
        return None
    constant = not any(
        each and owners(each) for each in (spatial.b, spatial.amount, spatial.in_metres)
    )
    return spatial if constant else None


def _is_plain(condition: Node) -> bool:
    """Return whether a join's own `condition=` can take this."""
    is_odd = condition.find(exp.Query) or any(map(function_of, condition.walk()))
    return not is_odd and None not in owners(condition) and is_stable(condition)


def _may_prune(condition: Node) -> bool:
    kinds = (exp.EQ, exp.LT, exp.LTE, exp.GT, exp.GTE, exp.Between, exp.Or)
    return _is_plain(condition) and isinstance(condition, kinds)
