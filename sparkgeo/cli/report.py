"""A run's counts, for a scheduler to keep and to fail on."""

import argparse
import contextlib
import json
import logging
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from sparkgeo.cli.inputs import Input
from sparkgeo.errors import CheckFailedError, InputError, bad_input_message, first_line
from sparkgeo.operators.audit import AUDIT_COUNTS, AuditRows
from sparkgeo.planner.sides import side_of
from sparkgeo.stages.pipelines import run

log = logging.getLogger("sparkgeo")

_LIMIT = re.compile(r"(unmatched|null|repaired|bad_rows)=(\d+\.?\d*)(%?)")

Limits = list[tuple[str, float, bool]]


def parse_limits(text: str) -> Limits:
    """Return each count's name and limit, and whether it is a percentage."""
    found = [_LIMIT.fullmatch(item.replace(" ", "")) for item in text.split(",")]
    if not all(found):
        raise argparse.ArgumentTypeError(
            "it takes unmatched, null, repaired or bad_rows, as in unmatched=5%"
        )
    return [(each[1], float(each[2]), bool(each[3])) for each in found if each]


class RunReport(logging.Handler):
    """Picks the plan out of the library's log."""

    def __init__(self, given: dict[str, Any]) -> None:
        super().__init__()
        self._path, self._limits = given.get("report"), given.get("fail_over", [])
        self.wanted = bool(self._path or self._limits)
        self.facts: dict[str, Any] = {"command": given["command"], "status": "ok"}

    def emit(self, record: logging.LogRecord) -> None:
        if hasattr(record, "bad_rows"):
            self.facts["bad_rows"] = record.bad_rows
        if plan := getattr(record, "plan", None):
            self.facts.setdefault(
                "plan", {label: text for label, text in plan.lines().items() if text}
            )

    def count_input(self, name: str, given: Input, is_first: bool) -> None:
        side = side_of(given.df, "table", given.on, given.crs, "skip", as_chips=True)
        count = AuditRows(
            side.columns.geometry, side.geo_type.layout, (), {}, side.crs, side.geo_type.edges
        )
        found = run(side.relation, [count.geometry], count, from_arrow_schema(AUDIT_COUNTS))
        totals = found.agg(*map(F.sum, ("rows", "empty", "unreadable", "invalid"))).collect()[0]
        rows, empty, unreadable, invalid = (total or 0 for total in totals)
        self.facts.setdefault("rows_in", {})[name] = rows
        self.facts["repaired"] = self.facts.get("repaired", 0) + invalid
        if is_first:
            self.facts["null"] = empty + unreadable

    def check(self) -> None:
        """Percentages are of the first input's rows."""
        read = next(iter(self.facts["rows_in"].values()))
        for name, limit, is_percentage in self._limits:
            rows = read + self.facts.get("bad_rows", 0) * (name == "bad_rows")
            if name not in self.facts:
                raise InputError(f"{self.facts['command']} has no count of {name} rows to fail on.")
            count = self.facts[name]
            if count > (limit * rows / 100 if is_percentage else limit):
                raise CheckFailedError(
                    f"{count:,} {name} of {rows:,} rows ({count / max(rows, 1):.1%}) is over the "
                    f"limit of {limit:g}{'%' * is_percentage}. Nothing was written."
                )

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        """Write the report however the run ends."""
        started = time.perf_counter()
        self._save(self.facts | {"status": "running"})
        log.addHandler(self)
        try:
            yield
        except BaseException as error:
            status = "check_failed" if isinstance(error, CheckFailedError) else "failed"
            message = bad_input_message(error)
            self.facts |= {
                "status": "bad_input" if message else status,
                "error": message or first_line(error),
            }
            raise
        finally:
            log.removeHandler(self)
            self._save(self.facts | {"seconds": round(time.perf_counter() - started, 2)})

    def _save(self, facts: dict[str, Any]) -> None:
        if self._path:
            try:
                Path(self._path).parent.mkdir(parents=True, exist_ok=True)
                Path(self._path).write_text(json.dumps(facts, indent=2) + "\n")
            except OSError as error:
                raise InputError(
                    f"cannot write the report {self._path}: {error.strerror}."
                ) from None
