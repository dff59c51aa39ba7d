"""Which stored boxes and cells are sure to belong to a DataFrame's geometry.

Column metadata cannot tell: it outlives a `mapInArrow`, a union and an edit of a Delta table.
Spark's own attribute ids can, since any expression gets a new one.
"""

import contextlib
import io
import re
import threading
import weakref
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from pyspark.sql import DataFrame, SparkSession

from sparkgeo.geometry.crs import same_crs
from sparkgeo.grids.base import Grid
from sparkgeo.schema.types import quoted
from sparkgeo.spark.session import is_connect

_REMEMBERED_FRAMES = 64


class Covering(NamedTuple):
    """The paths to xmin, ymin, xmax and ymax. Unless `exact`, they may be null or rounded."""

    paths: tuple[tuple[str, ...], ...]
    exact: bool = False

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(path[0] for path in self.paths))


@dataclass(frozen=True)
class Trusted:
    covering: Covering | None = None
    cells: Mapping[str, Grid] = field(default_factory=dict)

    @property
    def columns(self) -> list[str]:
        return [*(self.covering.columns if self.covering else []), *self.cells]

    def only(self, names: set[str], crs: str | None) -> "Trusted":
        whole = self.covering and names.issuperset(self.covering.columns)
        cells = {n: g for n, g in self.cells.items() if n in names and same_crs(g.crs, crs)}
        return Trusted(self.covering if whole else None, cells)


@dataclass
class _Origin:
    frame: DataFrame
    geometry: str
    trusted: Trusted

    @cached_property
    def ids(self) -> dict[str, str]:
        return _attribute_ids(self.frame, [self.geometry, *self.trusted.columns])


_exactly: "weakref.WeakKeyDictionary[DataFrame, _Origin]" = weakref.WeakKeyDictionary()
_recent: deque[tuple[SparkSession, _Origin]] = deque(maxlen=_REMEMBERED_FRAMES)
_capturing = threading.Lock()


def trust(df: DataFrame, geometry: str, trusted: Trusted, crs: str | None) -> None:
    """Record that these columns of `df` describe its column `geometry`."""
    trusted = trusted.only(set(df.columns), crs)
    if trusted.columns:
        # An alias, so that the key of a weak dictionary is not held by its value.
        origin = _exactly[df] = _Origin(df.alias("stored"), geometry, trusted)
        # Spark Connect numbers the attributes anew for each request.
        if not is_connect(df.sparkSession):
            _recent.appendleft((df.sparkSession, origin))


def trusted_columns(df: DataFrame, geometry: str, crs: str | None) -> Trusted:
    names = {
        name for name in df.columns if [n.lower() for n in df.columns].count(name.lower()) == 1
    }
    if (origin := _exactly.get(df)) and origin.geometry == geometry:
        return origin.trusted.only(names, crs)
    origins = [
        origin
        for spark, origin in list(_recent)
        if spark is df.sparkSession
        and origin.geometry == geometry
        and names.intersection(origin.trusted.columns)
    ]
    if not origins or geometry not in names:
        return Trusted()
    candidates = names.intersection(n for origin in origins for n in origin.trusted.columns)
    ids = _attribute_ids(df, [geometry, *candidates])
    for origin in origins if ids else []:
        if origin.ids.get(geometry) == ids[geometry]:
            return origin.trusted.only({n for n in ids if origin.ids.get(n) == ids[n]}, crs)
    return Trusted()


def _attribute_ids(df: DataFrame, names: list[str]) -> dict[str, str]:
    """Return the columns' ids from the printed plan, less those that prove nothing.

    The first name is the geometry's.
    """
    with _capturing, contextlib.redirect_stdout(io.StringIO()) as printed:
        df.select(*map(quoted, names)).explain(extended=True)
    plan = printed.getvalue().partition("== Analyzed Logical Plan ==")[2]
    columns = ", ".join(rf"{re.escape(name)}#(\d+)L?" for name in names)
    found = re.match(rf"\n.*\nProject \[{columns}\]", plan)
    # A union's rows all go under the ids of its first part.
    if not found or "Union" in plan:
        return {}
    # A checkpoint keeps the ids and hides the plan, which may have had a union.
    hidden = " ".join(re.findall("LogicalRDD .*", plan))
    ids = dict(zip(names, found.groups(), strict=True))
    return {
        name: number
        for name, number in ids.items()
        if name == names[0] or not re.search(rf"#{number}(?!\d)|more fields", hidden)
    }
