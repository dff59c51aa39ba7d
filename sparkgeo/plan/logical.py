"""What a call asks for, before any choice of how."""

from dataclasses import dataclass
from typing import NamedTuple

from pyspark.sql import types as T

from sparkgeo.errors import InputError
from sparkgeo.geometry.metric import Metric
from sparkgeo.matching.columns import Residual
from sparkgeo.matching.proximity import Proximity
from sparkgeo.operators.join import JOIN_TYPES, JoinType
from sparkgeo.operators.totals import has_states
from sparkgeo.plan.nodes import Node
from sparkgeo.plan.options import JoinOptions
from sparkgeo.plan.side import Side
from sparkgeo.rasters.tiles import Raster


class JoinCondition(NamedTuple):
    """When two rows match. Each side's `columns` name its equal keys, its own distance and
    its range, which prune. `residual` tests all of a condition but the keys.

    `near` is the rule of "dwithin" and of nearest neighbours. Beside another predicate, it is the
    fallback for rows that match nothing. With `first_only`, a left row has at most one match.
    """

    predicate: str
    near: Proximity | None = None
    first_only: bool = False
    residual: Residual | None = None

    @classmethod
    def of(cls, options: JoinOptions) -> "JoinCondition":
        if options.unit is None:
            return cls(options.predicate)
        if options.distance is None:
            raise InputError(
                'unit= goes with a distance. Give the predicate "dwithin" and distance=.'
            )
        radius = 0 if isinstance(options.distance, str) else float(options.distance)
        return cls(options.predicate, Proximity(Metric(options.unit), radius))


@dataclass(frozen=True, eq=False)
class SpatialJoin(Node):
    """Gives each side's `columns.values`, and the `overlaps` of each pair."""

    left: Side
    right: Side
    condition: JoinCondition
    how: str
    options: JoinOptions
    overlaps: tuple[str, ...] = ()
    # Whether the operator can only work with the right side in its index.
    index_right: bool = False
    # Whether the right side is a filter's one geometry.
    is_filter: bool = False
    # Otherwise the tasks reduce the pairs, to totals or to a profile.
    gives_rows: bool = True

    @property
    def sides(self) -> dict[str, Side]:
        return {"left": self.left, "right": self.right}

    def other(self, side: Side) -> Side:
        return self.right if side.name == "left" else self.left

    def kept_with(self, probe: Side) -> JoinType:
        return JOIN_TYPES[self.how] if probe.name == "left" else JOIN_TYPES[self.how].swapped()

    def keeps_unmatched(self, side: Side) -> bool:
        return self.kept_with(side).probe == "unmatched"


class Measure(NamedTuple):
    column: str
    field: T.StructField
    function: str
    # The column that shares out each value.
    weight: str | None = None

    @property
    def positional_name(self) -> str:
        return f"total_{self.column}_{self.function}"

    @property
    def name(self) -> str:
        return f"{self.field.name}_{self.function}"

    @property
    def has_states(self) -> bool:
        return has_states(self.field.dataType, self.function) and not self.weight


@dataclass(frozen=True, eq=False)
class Aggregate(Node):
    """Every right row of a join, with the totals of its matches in each group of `by`."""

    join: SpatialJoin
    by: tuple[str, ...]
    measures: tuple[Measure, ...]


@dataclass(frozen=True, eq=False)
class ZonalStats(Node):
    """Every right row of a join with a raster's windows, with `stats` or else with its classes."""

    join: SpatialJoin
    raster: Raster
    stats: tuple[str, ...]
