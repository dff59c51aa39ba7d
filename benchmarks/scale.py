"""Joins of up to 80 times the usual points. The input files are linked more than once."""

import shutil
import sys
import time
from pathlib import Path
from typing import Any

import sparkgeo as sg
from benchmarks.engines import ENGINES
from benchmarks.inputs import Inputs
from benchmarks.measure import peak_megabytes
from benchmarks.options import option_parser
from benchmarks.run import agree, in_new_process
from benchmarks.workloads import WORKLOADS, Workload

AGGREGATES = {name: WORKLOADS[name] for name in ("taxi", "zip", "counties", "giants")} | {
    "us_zips": Workload("us_points", "within", "us_zip_areas", "aggregate", 10)
}


def run_in_turn(
    engine: str, workload: Workload, lefts: list[Path], right: Path, master: str = "local[*]"
) -> list[dict[str, Any]]:
    """Time one run on each left table, in one process."""
    spark = sg.session({"spark.master": master}) if engine == "sparkgeo" else None
    run, results = ENGINES[engine](), []

    def shuffled_bytes() -> int:
        executors = spark._jsc.sc().statusStore().executorList(False) if spark else None
        counts = range(executors.size()) if spark else ()
        return sum(executors.apply(at).totalShuffleWrite() for at in counts)

    for left in lefts:
        before, started = shuffled_bytes(), time.perf_counter()
        answer = run(workload, str(left), str(right))
        seconds = time.perf_counter() - started
        measured = {"seconds": seconds, "shuffled": shuffled_bytes() - before}
        results.append({"answer": answer, **measured, **peak_megabytes()})
    if spark:
        spark.stop()
    return results


def tables(inputs: Inputs, workload: Workload, *factors: float) -> tuple[list[Path], Path]:
    """The first left table is for warming up."""
    lefts = [in_new_process(inputs.linked, workload.left, int(f * inputs.points)) for f in factors]
    return lefts, in_new_process(inputs.path, workload.right)


def beside_sedonadb(inputs: Inputs, name: str) -> None:
    workload = AGGREGATES[name]
    lefts, right = tables(inputs, workload, 0.25, 6.5)
    ours = in_new_process(run_in_turn, "sparkgeo", workload, lefts, right)[-1]
    [theirs] = in_new_process(run_in_turn, "sedonadb", workload, lefts[1:], right)
    assert agree(ours["answer"], theirs["answer"])
    print(
        f"{name}, {6.5 * inputs.points:,.0f} points: {ours['seconds']:.1f} s against "
        f"{theirs['seconds']:.1f} s, {theirs['seconds'] / ours['seconds']:.1f}x; "
        f"worker {ours['worker']} MB"
    )


def tenfold(inputs: Inputs, workload: Workload, factor: float) -> None:
    sizes = factor, 10 * factor
    _, *results = in_new_process(
        run_in_turn, "sparkgeo", workload, *tables(inputs, workload, 0.25, *sizes)
    )
    fewer, more = (sum(result["answer"][1].to_pylist()) for result in results)
    assert more == 10 * fewer > 0
    for size, result in zip(sizes, results, strict=True):
        print(
            f"{workload.strategy}, {size * inputs.points:,.0f} points: {result['seconds']:.1f} s; "
            f"worker {result['worker']} MB; shuffled {result['shuffled'] / 1e6:,.0f} MB"
        )


def colocated(inputs: Inputs) -> None:
    """Join the same rows from tables in no order, and from tables that `sg.write` clustered."""
    for name in ("partitioned", "colocated"):
        workload = WORKLOADS[name]
        left, right = (in_new_process(inputs.path, t) for t in (workload.left, workload.right))
        result = in_new_process(run_in_turn, "sparkgeo", workload, [left] * 3, right)[-1]
        print(f"{name}: {result['seconds']:.1f} s; shuffled {result['shuffled'] / 1e6:,.0f} MB")


def executors(inputs: Inputs) -> None:
    for name, factor in (("taxi", 6), ("partitioned", 1)):
        paths = tables(inputs, WORKLOADS[name], 0.25, factor)
        one, two = (
            in_new_process(
                run_in_turn, "sparkgeo", WORKLOADS[name], *paths, f"local-cluster[{n},1,2048]"
            )[-1]["seconds"]
            for n in (1, 2)
        )
        print(
            f"{name}, {factor * inputs.points:,} points: one executor {one:.1f} s, two {two:.1f} s"
        )


def written(inputs: Inputs) -> None:
    def join_and_write(left: Path) -> None:
        started, out = time.perf_counter(), left.with_name("scale-output")
        joined = sg.join(sg.read(spark, left), sg.read(spark, right), "within")
        rows, seconds = sg.write(joined, out, mode="overwrite"), time.perf_counter() - started
        shutil.rmtree(out)
        cores = spark.sparkContext.defaultParallelism
        print(f"{rows:,} rows joined and written in {seconds:.1f} s on {cores} cores")

    spark, (lefts, right) = sg.session(), tables(inputs, WORKLOADS["taxi"], 0.25, 6.5)
    for left in lefts:
        join_and_write(left)


CHECKS = {
    **{name: lambda inputs, name=name: beside_sedonadb(inputs, name) for name in AGGREGATES},
    "broadcast": lambda inputs: tenfold(inputs, WORKLOADS["taxi"], 8),
    "partitioned": lambda inputs: tenfold(inputs, WORKLOADS["partitioned"], 1),
    "colocated": colocated,
    "executors": executors,
    "written": lambda inputs: in_new_process(written, inputs),
}


def main() -> None:
    options = option_parser(__doc__, list(CHECKS)).parse_args()
    for name in options.only:
        CHECKS[name](Inputs(options.folder, options.points, options.seed))
        sys.stdout.flush()


if __name__ == "__main__":
    main()
