"""What joins and tables need of a grid."""

from abc import ABC, abstractmethod

import numpy as np

from sparkgeo.arrays import Flags, Floats, Integers, Objects, frozen
from sparkgeo.geometry.layer import Points
from sparkgeo.kernels.outlines import Outlines

# The cell of a point that the grid cannot place. Such points always get the exact test.
NO_CELL = np.iinfo(np.int64).min


class Grid(ABC):
    """Cells over points in `crs`. Their outlines lie in `plane`, and tile `domain` there."""

    crs: str | None

    @property
    @abstractmethod
    def column(self) -> str:
        """The name of a column of these cells."""

    @property
    @abstractmethod
    def argument(self) -> str:
        """How a user asks for this grid."""

    @property
    @abstractmethod
    def plane(self) -> str | None: ...

    @property
    @abstractmethod
    def domain(self) -> Floats: ...

    @abstractmethod
    def cells(self, points: Points) -> Integers: ...

    @abstractmethod
    def centres(self, cells: Integers) -> Points: ...

    @abstractmethod
    def reach_m(self, near: Points) -> float | None:
        """Return the most ground between a point and its cell's centre, around these places."""

    @abstractmethod
    def widths(self, y: Floats) -> tuple[Floats | float, float]:
        """Return about how wide and how tall a cell is in the plane, at these heights."""

    @abstractmethod
    def neighbours(self, cells: Integers) -> Integers:
        """Return a row for each cell of those that share a side with it; some may repeat."""

    @abstractmethod
    def outlines(self, cells: Integers, margin_m: float = 0) -> list[Outlines]:
        """Return each cell's outline, and further copies if the plane has a seam."""

    @abstractmethod
    def polygons(self, cells: Integers) -> Objects:
        """Return the cells as Shapely polygons in `crs`."""

    @abstractmethod
    def coarser(self) -> "Grid": ...

    @property
    def cells_on_map(self) -> tuple[int, int] | None:
        """The least and greatest cell wholly between longitudes -180 and 180, if others exist."""
        return None

    def may_meet(self, cells: Integers, boxes: Floats) -> Flags:
        """Return false for cells that surely hold no point of their box, padding aside."""
        return np.ones(len(cells), bool)

    def snap(self, points: Points) -> Points:
        """Move each point to the centre of its cell."""
        cells = self.cells(points)
        rows = np.flatnonzero(cells != NO_CELL)
        x, y = points.x.copy(), points.y.copy()
        x[rows], y[rows] = self.centres(cells[rows])
        return Points(frozen(x), frozen(y))
