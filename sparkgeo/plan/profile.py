"""What a join did, summed over its tasks, with advice."""

from dataclasses import dataclass
from statistics import median

from sparkgeo.operators.profile import OVERSIZED_VERTICES
from sparkgeo.plan.explain import Plan, Report

_POOR_BOXES = 0.9
_POOR_BALANCE = 2.0


@dataclass(frozen=True, repr=False)
class Profile(Report):
    """`tasks` has one dictionary of counts for each task that ran."""

    plan: Plan
    tasks: list[dict[str, float]]
    oversized_polygons: int
    most_vertices: int

    def _total(self, name: str) -> int:
        return int(sum(task[name] for task in self.tasks))

    @property
    def box_pairs(self) -> int:
        return self._total("box_pairs")

    @property
    def core_hits(self) -> int:
        return self._total("core_hits")

    @property
    def exact_tests(self) -> int:
        return self._total("exact_tests")

    @property
    def matches(self) -> int:
        return self._total("matches")

    @property
    def out_of_range(self) -> int:
        return self._total("off_globe")

    @property
    def at_origin(self) -> int:
        return self._total("at_origin")

    @property
    def false_positive_rate(self) -> float:
        """The share of the pairs with meeting boxes that do not match."""
        return max(1 - self.matches / self.box_pairs, 0.0) if self.box_pairs else 0.0

    @property
    def skew(self) -> float:
        """The largest task's work over the median task's, counting rows and pairs."""
        counted = ("probe_rows", "indexed_rows", "core_hits", "exact_tests")
        work = [sum(task[name] for name in counted) for task in self.tasks] or [1]
        return max(work) / max(median(work), 1)

    @property
    def advice(self) -> list[str]:
        advice = []
        if self.false_positive_rate > _POOR_BOXES:
            remedy = 'mode="auto" covers polygons; split long lines and scattered parts yourself.'
            if self.exact_tests < self.box_pairs / 2:
                remedy = "This plan has one, which spared most of them the exact test."
            advice.append(
                f"Over {_POOR_BOXES:.0%} of the box pairs are false positives, "
                f"which calls for a cell covering. {remedy}"
            )
        if self.skew > _POOR_BALANCE:
            remedy = (
                "Raise partitions=." if self.plan.partitions else "Repartition the larger side."
            )
            advice.append(f"One task does {self.skew:.1f} times the median task's work. {remedy}")
        if self.oversized_polygons:
            advice.append(
                f"Geometries of over {OVERSIZED_VERTICES:,} vertices are cheap to test "
                "but costly to copy: leave keep_geometry off."
            )
        return advice

    def lines(self) -> dict[str, object]:
        return self.plan.lines() | {
            "box pairs": f"{self.box_pairs:,}",
            "core hits": f"{self.core_hits:,}",
            "exact tests": f"{self.exact_tests:,}",
            "matches": f"{self.matches:,}",
            "false positives": f"{self.false_positive_rate:.1%} of box pairs",
            "skew": f"{self.skew:.2f} (largest of {len(self.tasks)} tasks over the median)",
            "oversized": f"{self.oversized_polygons:,} (most vertices: {self.most_vertices:,})",
            "out of range": self.out_of_range and f"{self.out_of_range:,} streamed rows",
            "at (0, 0)": self.at_origin and f"{self.at_origin:,} streamed rows",
            "advice": " ".join(self.advice) or "none",
        }
