"""The options that joins, tags and aggregates share, checked before any work starts."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

from sparkgeo.errors import InputError, require_choice
from sparkgeo.geometry.metric import UNITS
from sparkgeo.grids.choice import require_cell_size, require_resolution
from sparkgeo.matching.predicates import PUBLIC_PREDICATES
from sparkgeo.plan.network import Network
from sparkgeo.schema.names import Names

CHOICES = {
    "predicate": PUBLIC_PREDICATES,
    "mode": ("auto", "exact", "hybrid", "approximate"),
    "grid": ("h3", "qr"),
    "strategy": ("auto", "broadcast", "partitioned"),
    "unit": (*UNITS, "cost"),
    "invalid": ("repair", "error", "skip"),
}
MOST_PARTITIONS = 200_000
FUNCTIONS = ("sum", "mean", "min", "max", "stddev")


def require_distance(argument: str, given: Any, unit: str | None) -> None:
    if isinstance(given, bool) or not (
        isinstance(given, Real | Decimal) and 0 <= float(given) < math.inf
    ):
        raise InputError(
            f"{argument}={given!r} is not a distance: it cannot be negative, NaN or infinite. "
            "Give a number from 0 up."
        )
    if unit is None:
        raise InputError(
            f'{argument}= needs a unit=: "m", "km", "ft" or "mi" for distance on the ground, or '
            '"crs" for the coordinates\' own units, which for lon/lat are degrees.'
        )


@dataclass(frozen=True)
class JoinOptions:
    predicate: str = "intersects"
    distance: float | str | None = None
    unit: str | None = None
    on: Names | None = None
    condition: str | None = None
    args: Mapping[str, Any] | None = None
    left_on: Names | None = None
    right_on: Names | None = None
    left_crs: Any = None
    right_crs: Any = None
    mode: str = "auto"
    grid: str | None = None
    resolution: int | None = None
    cell_size: float | None = None
    strategy: str = "auto"
    partitions: int | None = None
    invalid: str = "repair"
    columns: Names | None = None
    prefix: str | None = None
    network: Network | None = None

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> "JoinOptions":
        """Pick the options out of a call's arguments."""
        return cls(**{f.name: arguments[f.name] for f in fields(cls) if f.name in arguments})

    def __post_init__(self) -> None:
        if self.network is not None:
            if not isinstance(self.network, Network):
                raise InputError("network= takes what sg.network returns.")
            if self.predicate != "dwithin" or self.unit == "crs":
                raise InputError(
                    'network= goes with "dwithin" or sg.nearest, in a unit of length or "cost".'
                )
        elif self.unit == "cost":
            raise InputError('unit="cost" is measured along a network. Pass network=.')
        for name, choices in CHOICES.items():
            if name not in ("grid", "unit") or getattr(self, name) is not None:
                require_choice(name, getattr(self, name), choices)
        if (self.predicate == "dwithin") != (self.distance is not None):
            raise InputError(
                'the predicate "dwithin" and distance= go together. Give both or neither.'
            )
        if self.distance is not None:
            require_distance(
                "distance", 0 if isinstance(self.distance, str) else self.distance, self.unit
            )
        if not isinstance(self.condition, str | None):
            raise InputError('condition= takes SQL text, as in "l.ts >= r.opens".')
        if not isinstance(self.prefix, str | None):
            raise InputError(f"prefix={self.prefix!r} is not text. Put it in quotes.")
        count = self.partitions
        if count is not None and not (
            isinstance(count, Integral) and 1 <= count <= MOST_PARTITIONS
        ):
            raise InputError(
                f"partitions={count!r} is not a count from 1 to {MOST_PARTITIONS:,}. "
                "Leave it out to have one chosen."
            )
        resolution, size = self.resolution, self.cell_size
        if resolution is not None:
            require_resolution("resolution", resolution)
        if size is not None:
            require_cell_size(size)
        if (size if self.grid_name == "h3" else resolution) is not None:
            raise InputError(
                'resolution= belongs to grid="h3" and cell_size= to grid="qr". Drop one of them.'
            )
        if self.mode == "approximate" and self.predicate in (
            "touches",
            "crosses",
            "overlaps",
            "equals",
            "dwithin",
        ):
            raise InputError(
                f'mode="approximate" tells inside from outside, so it cannot answer '
                f'{self.predicate!r}. Use mode="auto", which is exact.'
            )

    @property
    def grid_name(self) -> str:
        return self.grid or ("qr" if self.resolution is None else "h3")

    @property
    def uses_fixed_grid(self) -> bool:
        """Otherwise cells are the index's own squares, whose size follows the data."""
        named = self.grid_name == "h3" or self.cell_size is not None
        fixed = self.mode == "approximate" or (self.mode == "hybrid" and named)
        return fixed and self.predicate != "dwithin"
