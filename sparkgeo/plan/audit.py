"""The verdict on a table's boxes, statistics and cells."""

from dataclasses import dataclass

import numpy as np

from sparkgeo.arrays import Floats, Integers
from sparkgeo.plan.explain import Report

_WINDOWS = 1000
_POOR_PRUNING, _MANY_GROUPS = 0.2, 10


@dataclass(frozen=True, repr=False)
class Audit(Report):
    """The last three are None where the source's Parquet footers are out of reach."""

    box: str | None
    cell_columns: tuple[str, ...]
    rows: int
    empty: int
    unreadable: int
    invalid: int
    missing_boxes: int
    stale_boxes: int
    wrong_cells: int
    row_groups: int | None = None
    missing_statistics: int | None = None
    read_share: float | None = None

    @property
    def problems(self) -> list[str]:
        counted = {
            "geometries cannot be read": self.unreadable,
            "geometries have a missing box": self.missing_boxes if self.box else 0,
            "geometries lie outside their stale box": self.stale_boxes,
            "rows have a wrong cell": self.wrong_cells,
            "row groups lack statistics on the box columns": self.missing_statistics,
        }
        found = [f"{count:,} {what}" for what, count in counted.items() if count]
        return found if self.box else ["there is no box column", *found]

    @property
    def ok(self) -> bool:
        return not self.problems

    def lines(self) -> dict[str, object]:
        pruning = "not checked: no Parquet footers with these columns are in reach"
        if self.read_share is not None and self.row_groups is not None:
            pruning = (
                f"a small window reads {self.read_share:.1%} of {self.row_groups:,} row groups"
            )
            if self.read_share > _POOR_PRUNING and self.row_groups >= _MANY_GROUPS:
                pruning += "; sg.write(..., cluster=True) would sort them"
        remedy = "" if self.ok else ". Write the table again with sg.write or sg.index."
        return {
            "audit": "passed" if self.ok else f"FAILED: {'; '.join(self.problems)}{remedy}",
            "rows": f"{self.rows:,}, of which {self.empty:,} null or empty",
            "invalid": f"{self.invalid:,}",
            "box": self.box or "none",
            "cells": ", ".join(self.cell_columns) or "none",
            "pruning": pruning,
        }


def read_share(boxes: Floats, rows: Integers) -> float:
    """Return the share of the rows that a reader opens for a point in a typical row group."""
    known = np.isfinite(boxes).all(axis=1)
    if not rows[known].sum():
        return 1.0
    random = np.random.default_rng(0)
    around = random.choice(boxes[known], _WINDOWS, p=rows[known] / rows[known].sum())
    opened = (
        rows[((boxes[:, :2] <= point) & (point <= boxes[:, 2:])).all(axis=1)].sum()
        for point in random.uniform(around[:, :2], around[:, 2:])
    )
    return float(sum(opened) / _WINDOWS / rows.sum())
