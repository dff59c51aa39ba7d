"""What a workload costs in Spark before any geometry is looked at."""

import time
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.contest import timed
from benchmarks.inputs import Inputs
from benchmarks.options import option_parser
from benchmarks.run import in_new_process
from benchmarks.workloads import WORKLOADS


def read_only(spark, tables: list[tuple[str, list[str]]]) -> int:
    """One job, whose tasks decode these columns and send nothing."""
    groups = [
        (file, group, columns)
        for path, columns in tables
        for file in sorted(Path(path).glob("*.parquet"))
        for group in range(pq.read_metadata(file).num_row_groups)
    ]
    tasks = spark.sparkContext.defaultParallelism

    def read(numbers):
        [[task]] = [batch[0].to_pylist() for batch in numbers]
        for file, group, columns in groups[task::tasks]:
            stored = pq.ParquetFile(file, memory_map=True, pre_buffer=False)
            for _ in stored.iter_batches(1 << 16, [group], columns, use_threads=False):
                pass
        yield pa.record_batch({"n": [0]})

    from sparkgeo.spark.feeds import map_batches

    return map_batches(spark.range(0, tasks, 1, tasks), read, "n long").toArrow().num_rows


def floors(name: str, left: str, right: str) -> tuple[float, float]:
    """Return the seconds to read both sides, and for Spark to group the pairs from its cache."""
    import sparkgeo as sg

    spark, workload = sg.session(), WORKLOADS[name]
    tables = [(left, ["geometry", *["fare"] * workload.has_fares]), (right, ["id", "geometry"])]
    reading = timed(lambda: read_only(spark, tables), [], 7, 4)["warm"]
    if workload.call != "join":
        return reading, 0
    near = {"distance": workload.distance, "unit": "crs"} if workload.distance else {}
    pairs = sg.join(sg.read(spark, left), sg.read(spark, right), workload.predicate, **near)
    (keys := pairs.select("id_right").cache()).count()
    return reading, timed(lambda: len(keys.groupBy("id_right").count().toArrow()), [], 7, 4)["warm"]


def first_job() -> None:
    import sparkgeo as sg

    sg.session().range(0, 2, 1, 2).mapInArrow(lambda batches: batches, "id long").toArrow()


def main() -> None:
    options = option_parser(__doc__, list(WORKLOADS)).parse_args()
    inputs, started = Inputs(options.folder, options.points, options.seed), time.perf_counter()
    in_new_process(first_job)
    print(f"A new process runs an empty Python job in {time.perf_counter() - started:.1f} s")
    print("workload      read s  groupBy s")
    for name in options.only:
        sides = WORKLOADS[name].left, WORKLOADS[name].right
        paths = [str(in_new_process(inputs.path, table)) for table in sides]
        print(
            "{:<12}{:>8.2f}{:>11.2f}".format(name, *in_new_process(floors, name, *paths)),
            flush=True,
        )


if __name__ == "__main__":
    main()
