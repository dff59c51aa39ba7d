"""Our own results, labelled within Spark's plan so that whatever is made of them shows its origin.

A label is a subquery alias, which Spark's optimiser drops. A result whose label has been forgotten
is like any other DataFrame: slower to join, and still right.
"""

import threading
import uuid
import weakref
from collections import OrderedDict
from dataclasses import dataclass
from typing import Any

from pyspark.sql import DataFrame

PREFIX = "sparkgeo_result_"
# A view, or a filtered copy, may outlive the Python object. So many are kept for them,
# and fewer of those that keep a broadcast's file on disk.
_REMEMBERED, _REMEMBERED_BROADCASTS = 64, 8
# A list of files weighs little, and an overwrite relies on it.
_REMEMBERED_FILE_LISTS = 10_000


@dataclass(eq=False)
class Labelled:
    """`names` are the columns of `node` that the DataFrame has, in order."""

    label: str
    frame: DataFrame
    node: Any
    names: list[str]
    takes_disk: bool


_alive: "weakref.WeakValueDictionary[str, Labelled]" = weakref.WeakValueDictionary()
_recent: OrderedDict[str, Labelled] = OrderedDict()
_files: OrderedDict[str, frozenset[str]] = OrderedDict()
_lock = threading.Lock()


def labelled(
    df: DataFrame,
    node: Any,
    names: list[str],
    files: frozenset[str] = frozenset(),
    takes_disk: bool = False,
) -> DataFrame:
    entry = Labelled(_new_label(files), df, node, names, takes_disk)
    result = df.alias(entry.label)
    vars(result)["_sparkgeo_label"] = _alive[entry.label] = entry
    look_up(entry.label)
    return result


def made_from(df: DataFrame, files: frozenset[str]) -> DataFrame:
    """Record files that these rows depend on, and that Spark does not see being read."""
    return df.alias(_new_label(files)) if files else df


def _new_label(files: frozenset[str]) -> str:
    label = PREFIX + uuid.uuid4().hex
    with _lock:
        if files:
            _files[label] = files
        if len(_files) > _REMEMBERED_FILE_LISTS:
            _files.popitem(last=False)
    return label


def files_of(label: str) -> frozenset[str]:
    return _files.get(label, frozenset())


def look_up(label: str) -> Labelled | None:
    with _lock:
        if entry := _alive.get(label):
            _recent[label] = entry
            _recent.move_to_end(label)
            if len(_recent) > _REMEMBERED:
                _recent.popitem(last=False)
            for old in [key for key, e in _recent.items() if e.takes_disk][
                :-_REMEMBERED_BROADCASTS
            ]:
                del _recent[old]
        return entry


def recent() -> list[Labelled]:
    with _lock:
        return list(reversed(_recent.values()))
