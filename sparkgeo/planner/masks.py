"""A filter that only Spark can run need not make Spark read the other columns too.

Spark runs it once, over its own columns, and returns a bit for each row of the files. Tasks then
read the rest themselves. For 20 million rows that takes Spark a third as long as sending them.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import functions as F

from sparkgeo.expr.binding import BOOLEAN
from sparkgeo.expr.tree import Column, first_opaque
from sparkgeo.plan.nodes import Filter, HashJoin, Node, Scan, Unary, descend, with_leaf
from sparkgeo.plan.physical import BroadcastJoin
from sparkgeo.plan.relation import Relation
from sparkgeo.sources.parquet_scan import ParquetScan
from sparkgeo.sources.row_groups import MASK, ParquetFile
from sparkgeo.spark.feeds import collect_arrow
from sparkgeo.spark.lineage import arrow_path, shows_row_numbers
from sparkgeo.stages.pipelines import is_repeatable, pipeline

# Fewer rows do not repay a job. The bits of more would strain the driver.
FEWEST_ROWS, _MOST_ROWS = 1_000_000, 500_000_000
_WORDS = pa.schema(dict.fromkeys(("file", "word", "bits"), pa.int64()))


def with_row_mask(relation: Relation, names: list[str]) -> Relation:
    """Return a relation that tasks can read, if only its filters stood in the way."""
    is_own = relation.rows is None and not relation.is_held
    is_joined = any(isinstance(node, BroadcastJoin | HashJoin) for node in descend(relation))
    if not is_own or is_joined or is_repeatable(relation, names):
        return relation
    conditions = [c for n in descend(relation) if isinstance(n, Filter) for c in n.conditions]
    steps = filter(None, (first_opaque([each]) for each in conditions))
    unfiltered = replace(relation, child=_unfiltered(relation.child))
    scan = pipeline(unfiltered, names).source
    if (
        not (isinstance(scan, ParquetScan) and FEWEST_ROWS <= scan.rows <= _MOST_ROWS)
        or not all(step.text.startswith("the filter") for step in steps)
        or not (scan.spark_reads and shows_row_numbers(relation.df))
        or (masks := _masks(relation, scan)) is None
    ):
        return relation
    described = " and ".join(map(str, conditions))
    masked = Filter(Scan(scan.masked(masks, described)), (Column(BOOLEAN, MASK),))
    return with_leaf(unfiltered, masked)


def _unfiltered(node: Node) -> Node:
    if isinstance(node, Filter):
        return _unfiltered(node.child)
    return replace(node, child=_unfiltered(node.child)) if isinstance(node, Unary) else node


def _masks(relation: Relation, scan: ParquetScan) -> dict[ParquetFile, np.ndarray] | None:
    """Return the bits of each file that has any rows left, or None if the files are not ours."""
    by_size = {file.size: file for file in scan.footers}
    # Grouping by a number takes half as long as grouping by a path.
    unique = len(by_size) == len(scan.footers)
    known: dict[Any, ParquetFile] = (
        by_size if unique else {file.path: file for file in scan.footers}
    )
    key = "_metadata.file_size" if unique else "_metadata.file_path"
    rows = relation.df.selectExpr(f"{key} as file", "_metadata.row_index as row")
    words = rows.groupBy("file", F.expr("shiftright(row, 6) as word")).agg(
        F.expr("bit_or(shiftleft(1L, int(row & 63))) as bits")
    )
    found = collect_arrow(words, _WORDS if unique else _WORDS.set(0, pa.field("file", pa.string())))
    masks = {}
    for file, places, bits in zip(*_by_file(found), strict=True):
        if (ours := known.get(file.as_py() if unique else arrow_path(file.as_py()))) is None:
            return None
        masks[ours] = np.zeros(scan.footers[ours].num_rows // 64 + 1, "<i8")
        masks[ours][places.values.to_numpy()] = bits.values.to_numpy()
    return masks


def _by_file(words: pa.Table) -> list[pa.ChunkedArray]:
    lists = words.group_by("file", use_threads=False).aggregate(
        [("word", "list"), ("bits", "list")]
    )
    return [lists[name] for name in ("file", "word_list", "bits_list")]
