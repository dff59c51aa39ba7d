"""Runs a planned join for its counts alone."""

from pyspark.sql.pandas.types import from_arrow_schema

from sparkgeo.operators.profile import OVERSIZED_VERTICES, TASK_PROFILE, profile_task
from sparkgeo.plan.physical import BroadcastJoin, PhysicalJoin
from sparkgeo.plan.profile import Profile
from sparkgeo.stages.joins import run_join


def profile_join(join: PhysicalJoin) -> Profile:
    counted = run_join(join, profile_task, from_arrow_schema(TASK_PROFILE))
    tasks = [row.asDict() for row in counted.collect()]
    # Tasks count the rows whose home they are, and broadcast rows are at home on the driver.
    on_driver = join.vertex_counts.tolist() if isinstance(join, BroadcastJoin) else []
    oversized = sum(task["oversized"] for task in tasks) + sum(
        n >= OVERSIZED_VERTICES for n in on_driver
    )
    most = max([*on_driver, *(task["most_vertices"] for task in tasks)], default=0)
    return Profile(join.plan, [task for task in tasks if task["probe_rows"]], oversized, most)
