"""From fixes, each with a zone that it matches, to stays.

A fix is a stay of one fix, so stays that are still open are simply rows of the next slice.
"""

import heapq
import math
import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from sparkgeo.arrays import Integers
from sparkgeo.batches import Batches, bounded_batches, one_batch, regroup
from sparkgeo.matching.groups import numbered
from sparkgeo.matching.pairs import Pairs

TIME, ZONE, ENTERED, FIXES = "time", "zone", "entered", "fixes"
# A task sorts so much at a time. Beyond it, sorted runs go to disk and are merged.
HELD_BYTES = 48 << 20
_ROWS_PER_READ = 1 << 15


@dataclass(frozen=True)
class Stays:
    """Takes `keys`, TIME and ZONE, and gives those with ENTERED and FIXES. TIME is then the exit.

    The fixes of one instant count as one step, which is in every zone that any of them is in.
    """

    keys: tuple[str, ...]
    max_gap: float

    def __call__(self, fixes: Batches) -> Batches:
        waiting = None
        for rows, is_last in _in_time_order(fixes):
            rows = rows.append_column(ENTERED, rows[TIME]).append_column(
                FIXES, pa.repeat(1, len(rows))
            )
            rows = one_batch(pa.Table.from_batches([waiting, rows])) if waiting else rows
            stays, is_open = self._joined(rows)
            waiting = stays.filter(is_open)
            yield from bounded_batches(stays if is_last else stays.filter(~is_open))

    def _joined(self, rows: pa.RecordBatch) -> tuple[pa.RecordBatch, NDArray[np.bool_]]:
        """Return the stays, and flag those that reach their mover's last step."""
        movers, times = (
            numbered([rows[key] for key in self.keys], len(rows), True)[0],
            _numbers(rows[TIME]),
        )
        order = _sorted_by(movers, np.argsort(times))
        movers, gaps = movers[order], np.diff(times[order], prepend=times[order[:1]])
        is_first = np.diff(movers, prepend=-1) != 0
        # Tenths of a second are not exact in binary, and neither are the gaps between them.
        rounding = 2 * np.spacing(np.abs(times[order])) if times.dtype.kind == "f" else 0
        steps = np.cumsum((gaps != 0) + 2 * (is_first | (gaps > self.max_gap + rounding)))
        last_steps = steps[np.append(np.flatnonzero(is_first)[1:], len(rows)) - 1]
        zones = rows[ZONE].dictionary_encode().indices.fill_null(-1).to_numpy()[order]
        places = _sorted_by(zones, np.flatnonzero(zones >= 0))
        is_new = (np.diff(zones[places], prepend=-1) != 0) | (np.diff(steps[places], prepend=0) > 1)
        firsts = np.flatnonzero(is_new)
        lasts, members = (
            places[np.append(firsts[1:], len(places))[: len(firsts)] - 1],
            order[places],
        )
        columns = {name: rows[name].take(order[lasts]) for name in rows.schema.names}
        columns[ENTERED] = rows[ENTERED].take(members[firsts])
        columns[FIXES] = pa.array(np.add.reduceat(rows[FIXES].to_numpy()[members], firsts))
        return pa.record_batch(columns), steps[lasts] == last_steps[movers[lasts]]


def _numbers(times: pa.Array) -> NDArray[Any]:
    is_date = pa.types.is_date32(times.type)
    times = (
        times.view(pa.int32() if is_date else pa.int64())
        if pa.types.is_temporal(times.type)
        else times
    )
    return times.cast(pa.float64() if pa.types.is_floating(times.type) else pa.int64()).to_numpy()


def _sorted_by(codes: Integers, rows: Integers) -> Integers:
    """Sort rows by small whole numbers, keeping the order of equal ones."""
    return (
        Pairs(codes[rows].astype(np.int64), rows)
        .by_probe(int(codes.max(initial=0)) + 1)[1]
        .astype(np.int64)
    )


def _in_time_order(batches: Batches) -> Iterator[tuple[pa.RecordBatch, bool]]:
    """Yield bounded slices, each wholly before the next, and whether each is the last."""
    runs = regroup(filter(len, batches), HELD_BYTES)
    if not (held := list(islice(runs, 2)))[1:]:
        yield from ((rows, True) for rows in held)
        return
    with tempfile.TemporaryDirectory(
        dir=os.environ.get("SPARK_LOCAL_DIRS", "").split(",")[0] or None
    ) as folder:
        files = [
            _spilled(rows, Path(folder, str(at)))
            for at, rows in enumerate(chain(_drained(held), runs))
        ]
        yield from _merged(files)


def _drained(held: list[pa.RecordBatch]) -> Batches:
    while held:
        yield held.pop()


def _spilled(rows: pa.RecordBatch, file: Path) -> Batches:
    with pa.OSFile(str(file), "wb") as sink, pa.ipc.new_stream(sink, rows.schema) as writer:
        writer.write_table(pa.table(rows.take(np.argsort(_numbers(rows[TIME])))), _ROWS_PER_READ)
    return iter(pa.ipc.open_stream(pa.OSFile(str(file))))


def _merged(runs: list[Batches]) -> Iterator[tuple[pa.RecordBatch, bool]]:
    """Read on in the run that has got least far. All before its end is then at hand."""
    heap, held, size = [(-math.inf, at) for at in range(len(runs))], list[pa.RecordBatch](), 0
    while heap:
        _, at = heapq.heappop(heap)
        if (rows := next(runs[at], None)) is not None:
            heapq.heappush(heap, (_numbers(rows[TIME][-1:])[0].item(), at))
            held, size = [*held, rows], size + rows.nbytes
        if heap and size >= HELD_BYTES // 2:
            rows = one_batch(pa.Table.from_batches(held))
            is_ready = _numbers(rows[TIME]) < heap[0][0]
            held, size = [rows.filter(~is_ready)], 0
            if is_ready.any():
                yield rows.filter(is_ready), False
    yield one_batch(pa.Table.from_batches(held)), True
