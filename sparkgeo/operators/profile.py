"""Counts of the work that each task of a join does."""

import time
from dataclasses import replace

import pyarrow as pa

from sparkgeo.arrays import Integers
from sparkgeo.batches import Batches
from sparkgeo.geometry.buffers import row_sizes
from sparkgeo.kernels.shapes import vertex_counts
from sparkgeo.matching.index import Index
from sparkgeo.matching.matcher import Matcher
from sparkgeo.matching.pairs import Pairs
from sparkgeo.matching.refine import GeosShapes
from sparkgeo.matching.search import Search

OVERSIZED_VERTICES = 100_000
_BYTES_PER_VERTEX = 16

_COUNTS = (
    "probe_rows",
    "indexed_rows",
    "box_pairs",
    "core_hits",
    "exact_tests",
    "matches",
    "off_globe",
    "at_origin",
    "oversized",
    "most_vertices",
)
TASK_PROFILE = pa.schema({**dict.fromkeys(_COUNTS, pa.int64()), "seconds": pa.float64()})


class _BoxMatcher(Matcher):
    def _passing(self, probes: GeosShapes, index: Index, pairs: Pairs, asked: Integers) -> Integers:
        return asked


def profile_task(search: Search, batches: Batches) -> Batches:
    """Emit one row. Its `seconds` are processor time, less that spent counting box pairs."""
    boxes = _BoxMatcher(search.matcher.index, replace(search.query.rule, mode="exact", grid=None))
    counts, counting = dict.fromkeys(_COUNTS, 0), 0.0

    def note_sizes(vertices: Integers) -> None:
        counts["oversized"] += int((vertices >= OVERSIZED_VERTICES).sum())
        counts["most_vertices"] = max(counts["most_vertices"], int(vertices.max(initial=0)))

    for batch in batches:
        counts["probe_rows"] += len(batch)
        counts["matches"] += sum(len(pairs.probe) for _, pairs in search.chunks(batch))
        started, column = time.process_time(), batch[search.query.probe.geometry]
        for start, stop, pairs in () if search.query.by_distance else boxes.match(column):
            counts["box_pairs"] += len(search.admit(batch[start:stop], pairs).probe)
        note_sizes(row_sizes(column)[search.probe_copies(batch).home] // _BYTES_PER_VERTEX)
        counting += time.process_time() - started
    note_sizes(vertex_counts(search.matcher.index.layer.shapes)[search.indexed_copies.home])
    tested = search.matcher.counts
    counts |= {
        "indexed_rows": len(search.rows),
        "core_hits": tested.core_hits,
        "exact_tests": tested.exact_tests,
    }
    if search.near:
        counts["box_pairs"] += search.near.tested
        counts["exact_tests"] += search.near.tested
        counts |= vars(search.near.oddities)
    seconds = time.process_time() - search.started - counting
    yield pa.RecordBatch.from_pylist([{**counts, "seconds": seconds}], TASK_PROFILE)
