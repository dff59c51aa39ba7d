"""The roles of the columns in one side's batches."""

from dataclasses import dataclass, replace

from sparkgeo.geometry.crs import full_turn
from sparkgeo.geometry.reader import GeometryReader


@dataclass(frozen=True)
class Columns:
    """What one side's batches hold, by name, and how to read their geometry."""

    geometry: str
    reader: GeometryReader
    crs: str | None
    keys: tuple[str, ...] = ()
    values: tuple[str, ...] = ()
    # Rows are indexed in this order, which decides between several matches.
    order: tuple[str, ...] = ()
    distance: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "reader", replace(self.reader, turn=full_turn(self.crs)))

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.values, *self.order, *self.deciding]))

    @property
    def deciding(self) -> list[str]:
        """The columns on which a match depends."""
        return list(dict.fromkeys([self.geometry, *self.keys, self.distance or self.geometry]))
