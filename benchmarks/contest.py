"""Times one job in sparkgeo and in its peers, each in a new process, and checks the answers."""

import argparse
import time
from collections.abc import Callable
from statistics import median
from typing import Any, NamedTuple

import numpy as np

from benchmarks.inputs import Inputs
from benchmarks.measure import peak_megabytes
from benchmarks.options import option_parser
from benchmarks.run import in_new_process


class Contest(NamedTuple):
    """Each runner takes the tables' paths and returns numbers. Ours is the first."""

    tables: list[str]
    runners: list[Callable[..., Any]]
    target: float
    tolerance: float = 1e-9


def timed(runner: Callable[..., Any], paths: list[str], runs: int, skip: int) -> dict[str, Any]:
    seconds = []
    for _ in range(runs):
        started = time.perf_counter()
        answer = runner(*paths)
        seconds.append(time.perf_counter() - started)
        if seconds[-1] > 60:
            break
    warm = median(seconds[skip:] or seconds[-1:])
    return {"answer": np.asarray(answer, float), "warm": warm, **peak_megabytes()}


def hold(name: str, contest: Contest, options: argparse.Namespace) -> bool:
    inputs, agreed, ours = Inputs(options.folder, options.points, options.seed), True, None
    paths = [str(in_new_process(inputs.path, table)) for table in contest.tables]
    for runner in contest.runners[: 1 if options.alone else None]:
        if runner.__name__ in options.without:
            continue
        skip = options.warm_ups if ours is None else 1
        result = in_new_process(timed, runner, paths, skip + options.repeats, skip)
        line = f"{name:<12}{runner.__name__:<24}"
        line += "{warm:>8.2f}{total:>9}{worker:>11}".format(**result)
        if ours is None:
            ours = result
        else:
            a, b = ours["answer"], result["answer"]
            same = a.size and a.shape == b.shape
            same = same and np.allclose(a, b, contest.tolerance, 0, equal_nan=True)
            agreed &= bool(same)
            line += f"{result['warm'] / ours['warm']:>9.2f}x{contest.target:>7}x  "
            line += "agree" if same else "DIFFER"
        print(line, flush=True)
    return agreed


def main(description: str | None, contests: dict[str, Contest]) -> int:
    parser = option_parser(description, list(contests))
    parser.add_argument("--warm-ups", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--alone", action="store_true", help="leave the peers out")
    parser.add_argument("--without", nargs="+", default=[], help="peers to leave out, by name")
    options = parser.parse_args()
    print(f"{'workload':<12}{'runner':<24}  warm s  peak MB  worker MB  speed-up  target  answers")
    agreed = [hold(name, contests[name], options) for name in options.only]
    return 0 if all(agreed) else 1


def in_sedonadb(query: str, **tables: str) -> list[tuple[Any, ...]]:
    import sedonadb

    connection = sedonadb.connect()
    for name, path in tables.items():
        connection.read_parquet(f"{path}/").to_view(name)
    return sorted(zip(*connection.sql(query).to_arrow_table().to_pydict().values(), strict=True))


def read(*paths: str) -> list[Any]:
    import sparkgeo as sg

    return [sg.read(sg.session(), path) for path in paths]
