"""Runs a planned join for its counts alone."""

from pyspark.sql.pandas.types import from_arrow_schema

from sparkgeo.execution.strategy import Strategy
from sparkgeo.operators.profile import OVERSIZED_VERTICES, TASK_PROFILE, profile_task
from sparkgeo.plan.profile import Profile
from sparkgeo.stages.broadcast import Broadcast


def profile_join(strategy: Strategy) -> Profile:
    tasks = [
        row.asDict()
        for row in strategy.run(profile_task, from_arrow_schema(TASK_PROFILE)).collect()
    ]
    # Tasks count the rows whose home they are, and broadcast rows are at home on the driver.
    on_driver = strategy.vertex_counts.tolist() if isinstance(strategy, Broadcast) else []
    oversized = sum(task["oversized"] for task in tasks) + sum(
        n >= OVERSIZED_VERTICES for n in on_driver
    )
    most = max([*on_driver, *(task["most_vertices"] for task in tasks)], default=0)
    return Profile(strategy.plan, [task for task in tasks if task["probe_rows"]], oversized, most)
