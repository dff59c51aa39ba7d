"""What the command line shows: tables, a progress bar, and no Java noise."""

import contextlib
import logging
import os
import re
import sys
import tempfile
import threading
from collections import Counter
from collections.abc import Iterator

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T
from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from sparkgeo.planner.relations import relation_of
from sparkgeo.schema.geometry_type import GeometryType
from sparkgeo.spark.session import is_connect, session
from sparkgeo.stages.pipelines import frame

log = logging.getLogger("sparkgeo")

_WIDEST_CELL = 60
_WORKER_REPORT = re.compile(r"^(Repaired|Skipped|Measured) (\d+) (.* in the .*)$", re.MULTILINE)


def table_text(df: DataFrame, limit: int) -> str:
    """Return up to `limit` rows as aligned text, without their geometry."""
    table = relation_of(df)
    shown = {
        name: field for name, field in table.fields.items() if not GeometryType.of(field)
    } or table.fields
    cells = [
        (F.hex(name) if field.dataType == T.BinaryType() else F.col(name).cast("string"))
        for name, field in shown.items()
    ]
    rows = frame(table, list(shown)).limit(max(limit, 0) + 1).select(*cells).collect()
    if len(rows) > limit:
        log.warning(
            "Only the first %d rows are printed. Raise --limit, or write them all with -o.", limit
        )
    lines = [[_cell(v) for v in row] for row in [[f.name for f in shown.values()], *rows[:limit]]]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    pads = [
        str.rjust if isinstance(f.dataType, T.NumericType) else str.ljust for f in shown.values()
    ]
    return "\n".join(
        "  ".join(
            pad(cell, width) for pad, cell, width in zip(pads, line, widths, strict=True)
        ).rstrip()
        for line in lines
    )


def _cell(value: str | None) -> str:
    # Control characters in the data must not reach the terminal.
    text = (
        "null" if value is None else "".join(c if c.isprintable() else repr(c)[1:-1] for c in value)
    )
    return text if len(text) <= _WIDEST_CELL else text[: _WIDEST_CELL - 3] + "..."


@contextlib.contextmanager
def quiet_session(conf: dict[str, object], verbose: bool) -> Iterator[SparkSession]:
    """Start Spark with its standard error set aside, and pass on only what workers reported."""
    if verbose:
        yield session({"spark.log.level": "WARN"} | conf)
        return
    for name in ("SQLQueryContextLogger", "DataFrameQueryContextLogger"):
        logging.getLogger(name).disabled = True
    with tempfile.TemporaryFile("a+", errors="replace") as jvm_log:
        terminal = os.dup(2)
        os.dup2(jvm_log.fileno(), 2)
        try:
            spark = session(conf)
        except Exception:
            jvm_log.seek(0)
            os.write(terminal, jvm_log.read().encode())
            raise
        finally:
            os.dup2(terminal, 2)
            os.close(terminal)
        yield spark
        jvm_log.seek(0)
        totals: Counter[tuple[str, str]] = Counter()
        for done, count, where in _WORKER_REPORT.findall(jvm_log.read()):
            totals[done, where] += int(count)
        for (done, where), total in totals.items():
            log.warning("%s %d %s", done, total, where)


@contextlib.contextmanager
def progress_bar(spark: SparkSession, label: str) -> Iterator[None]:
    """Show finished tasks on standard error, if it is a terminal."""
    if not sys.stderr.isatty() or is_connect(spark):
        yield
        return
    tracker, finished = spark.sparkContext.statusTracker(), threading.Event()
    stages: set[int] = set()

    def watch(bar: tqdm) -> None:
        while not finished.wait(0.2):
            stages.update(tracker.getActiveStageIds())
            known = [info for stage in stages if (info := tracker.getStageInfo(stage))]
            bar.total = sum(info.numTasks for info in known) or 1
            bar.n = sum(info.numCompletedTasks for info in known)
            bar.refresh()

    layout = "{desc} {percentage:3.0f}%|{bar}| {n}/{total} tasks, {elapsed}"
    with (
        tqdm(desc=label, total=1, leave=False, bar_format=layout) as bar,
        logging_redirect_tqdm([log]),
    ):
        watcher = threading.Thread(target=watch, args=[bar], daemon=True)
        watcher.start()
        try:
            yield
        finally:
            finished.set()
            watcher.join()
