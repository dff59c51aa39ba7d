"""Runs a command. Bad input exits with 2 and one message, a failed check with 3, a fault with 1."""

import logging
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from sparkgeo.cli.arguments import parse_arguments, report_flag
from sparkgeo.cli.commands import prepare_command
from sparkgeo.cli.demo import run_demo
from sparkgeo.cli.report import RunReport
from sparkgeo.cli.terminal import log, progress_bar, quiet_session
from sparkgeo.errors import CheckFailedError, InputError, bad_input_message, retry_message


def main(argv: Sequence[str] | None = None) -> int:
    handler, level = logging.StreamHandler(sys.stderr), log.level
    handler.setLevel(logging.INFO)
    log.addHandler(handler)
    log.setLevel(logging.DEBUG)
    try:
        _run(argv)
    except CheckFailedError as failure:
        print(failure.output, end="\n" if failure.output else "")
        print(f"sparkgeo: check failed: {failure}", file=sys.stderr)
        return 3
    except Exception as error:
        bad_input = bad_input_message(error)
        if (message := bad_input or retry_message(error)) is None:
            raise
        print(f"sparkgeo: {message}", file=sys.stderr)
        return 2 if bad_input else 1
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
    return 0


def _run(argv: Sequence[str] | None) -> None:
    try:
        given = parse_arguments(argv)
    except InputError:
        with RunReport(report_flag(argv)).recording():
            raise
    report, is_demo = RunReport(given), given["command"] == "demo"
    with report.recording():
        work = (
            partial(run_demo, folder=Path(given["output"]))
            if is_demo
            else prepare_command(given, report)
        )
        with (
            quiet_session(given.get("spark", {}), given.get("verbose", False)) as spark,
            progress_bar(spark, given["command"]),
        ):
            text = work(spark)
    if text:
        print(text)
