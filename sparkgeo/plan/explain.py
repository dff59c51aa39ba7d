"""What a join will do, and why."""

import abc
from dataclasses import dataclass, field
from html import escape

from sparkgeo.partition.routing import CellMap


class Report(abc.ABC):
    """Labelled lines, which print as text and show as a table in a notebook."""

    @abc.abstractmethod
    def lines(self) -> dict[str, object]:
        """Lines with no value are left out."""

    def __repr__(self) -> str:
        return "\n".join(f"{label:<16} {value}" for label, value in self.lines().items() if value)

    def _repr_html_(self) -> str:
        cell = '<{0} style="text-align: left">{1}</{0}>'.format
        rows = (
            f"<tr>{cell('th', label)}{cell('td', escape(str(value)))}</tr>"
            for label, value in self.lines().items()
            if value
        )
        return f"<table>{''.join(rows)}</table>"


@dataclass(frozen=True, repr=False)
class Plan(Report):
    strategy: str
    indexed_side: str
    reason: str
    mode: str
    grid: str
    crs: str
    # In approximate mode, no point farther than this from a border is misplaced.
    error_bound_m: float | None = None
    partitions: int | None = None
    routing: str | None = None
    stored_cells: str | None = None
    skipped: str | None = None
    # What prunes the search, beside place.
    condition: str | None = None
    network: str | None = None
    # Where each side's rows are read, and what is pushed down to there.
    left: str | None = None
    right: str | None = None
    # For `sg.plot`: the cells that route a partitioned join, and their CRS.
    cells: CellMap | None = field(default=None, compare=False)
    plane: str | None = None

    def lines(self) -> dict[str, object]:
        return {
            "strategy": f"{self.strategy}, indexing the {self.indexed_side} side",
            "why": self.reason,
            "left": self.left,
            "right": self.right,
            "partitions": self.partitions and f"{self.partitions}, over {self.routing}",
            "pruned by": self.condition,
            "along": self.network,
            "mode": self.mode,
            "grid": self.grid,
            "stored cells": self.stored_cells and f"equi-join on {self.stored_cells}",
            "skipped": self.skipped,
            "error bound": self.error_bound_m and f"{self.error_bound_m:.4g} m",
            "CRS": self.crs,
        }
