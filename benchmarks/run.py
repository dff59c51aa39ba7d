"""Generates inputs, runs each engine on the same files, checks the answers and prints ratios."""

import argparse
import multiprocessing
import os
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa

from benchmarks.engines import ENGINES, can_run
from benchmarks.inputs import Inputs
from benchmarks.measure import profile_skew, time_workload
from benchmarks.options import option_parser
from benchmarks.workloads import SKEWED, WORKLOADS


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    # On Arm, SedonaDB does not load after PyArrow and GDAL without more thread-local room.
    os.environ.setdefault("GLIBC_TUNABLES", "glibc.rtld.optional_static_tls=16384")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def agree(a: pa.Table, b: pa.Table) -> bool:
    def matched_rows(table: pa.Table) -> np.ndarray:
        rows = np.column_stack([column.to_numpy() for column in table.columns])
        rows = rows[rows[:, 1] > 0]
        return rows[np.argsort(rows[:, 0])]

    x, y = matched_rows(a), matched_rows(b)
    same_counts = x.shape == y.shape and len(x) > 0 and np.array_equal(x[:, :2], y[:, :2])
    return same_counts and np.allclose(x, y, rtol=1e-9)


def compare(name: str, inputs: Inputs, options: argparse.Namespace) -> bool:
    workload, agreed = WORKLOADS[name], True
    paths = [str(in_new_process(inputs.path, table)) for table in (workload.left, workload.right)]
    ours = None
    for engine in ["sparkgeo", *(peer for peer in options.peers if can_run(peer, workload))]:
        # The JVM needs a few runs to compile its hot paths; the peers are native code.
        warm_ups = options.warm_ups if engine == "sparkgeo" else 1
        result = in_new_process(time_workload, engine, workload, *paths, warm_ups, options.repeats)
        line = f"{name:<12}{engine:<10}" + "{warm:>8.2f}{cold:>8.1f}{total:>9}".format(**result)
        if ours is None:
            ours, line = result, f"{line}{result['worker']:>11}"
        else:
            same = agree(ours["answer"], result["answer"])
            agreed &= same
            ratio, verdict = result["warm"] / ours["warm"], "agree" if same else "DIFFER"
            line += f"{ratio:>20.2f}x{workload.target:>7}x  {verdict}"
        print(line, flush=True)
    return agreed


def show_skew(name: str, inputs: Inputs) -> None:
    paths = [str(in_new_process(inputs.path, table)) for table in SKEWED[name]]
    for result in in_new_process(profile_skew, *paths):
        print(
            f"{name:<12}{result['tasks']} tasks; largest over median: "
            f"{result['work']:.2f} in rows and pairs, {result['time']:.2f} in processor time; "
            f"worker {result['worker']} MB",
            flush=True,
        )


def main() -> int:
    parser = option_parser(__doc__, [*WORKLOADS, *SKEWED])
    parser.add_argument(
        "--peers", nargs="*", choices=list(ENGINES)[1:], default=["sedonadb", "pycanopy"]
    )
    parser.add_argument("--warm-ups", type=int, default=4)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    inputs, agreed = Inputs(options.folder, options.points, options.seed), True
    print("workload    engine      warm s  cold s  peak MB  worker MB  speed-up  target  answers")
    for name in options.only:
        if name in WORKLOADS:
            agreed &= compare(name, inputs, options)
        else:
            show_skew(name, inputs)
    return 0 if agreed else 1


if __name__ == "__main__":
    sys.exit(main())
