"""The cells that a caller asks to have derived."""

from dataclasses import dataclass
from typing import Any

from sparkgeo.grids.base import Grid
from sparkgeo.grids.choice import grid_of_width, h3_grid, require_cell_size, require_resolution
from sparkgeo.grids.qr import QRGrid
from sparkgeo.partition.layout import Survey


@dataclass(frozen=True)
class CellRequest:
    """The grids that were named, and the kinds ("h3", "qr") whose size is left to the data."""

    grids: tuple[Grid, ...]
    automatic: tuple[str, ...]

    @classmethod
    def of(cls, h3: Any, cell_size: Any, crs: str | None) -> "CellRequest":
        grids: list[Grid] = []
        automatic = []
        for kind, given in (("h3", h3), ("qr", cell_size)):
            listed = isinstance(given, list | tuple | range)
            for value in given if listed else [] if given is None else [given]:
                if isinstance(value, str) and value == "auto":
                    grid_of_width(kind, 1, crs, crs)
                    automatic.append(kind)
                elif kind == "h3":
                    require_resolution("h3", value)
                    grids.append(h3_grid(value, crs))
                else:
                    require_cell_size(value)
                    grids.append(QRGrid(float(value), crs))
        return cls(tuple(dict.fromkeys(grids)), tuple(automatic))

    def __bool__(self) -> bool:
        return bool(self.grids or self.automatic)

    def settled(self, survey: Survey | None, crs: str | None) -> tuple[Grid, ...]:
        width = survey.cell_width if survey and self.automatic else 1.0
        chosen = (grid_of_width(kind, width, crs, crs) for kind in self.automatic)
        return tuple(dict.fromkeys([*self.grids, *chosen]))
