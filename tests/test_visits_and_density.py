"""Stays and core points against plain loops and scikit-learn, without Spark."""

from collections import defaultdict

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from sklearn.cluster import DBSCAN

from sparkgeo.geometry.metric import Metric
from sparkgeo.operators import visits
from sparkgeo.operators.density import Density
from tests.test_distances import awkward_places, ground_distances, seeds


def stays_by_loop(fixes, max_gap):
    """`fixes` are (mover, time, zone or None). Return (mover, zone, entered, exited, count)."""
    steps, found = defaultdict(lambda: defaultdict(list)), []
    for mover, time, zone in fixes:
        steps[mover][time].append(zone)
    for mover, moments in steps.items():
        current, last = {}, None
        for time, zones in sorted(moments.items()):
            current = {
                z: stay for z, stay in current.items() if z in zones and time - last <= max_gap
            }
            for zone in set(zones) - {None}:
                if zone not in current:
                    found.append(current.setdefault(zone, [mover, zone, time, time, 0]))
                current[zone][3:] = time, current[zone][4] + zones.count(zone)
            last = time
    return sorted(map(tuple, found), key=repr)


@given(seeds)
@pytest.mark.parametrize("held_bytes", [500, 1 << 20])
def test_stays_do_not_depend_on_order_or_on_what_fits_in_memory(held_bytes, random):
    movers, zones = (
        random.choice(["a", "b", None], 300),
        random.choice([1, 1, 1, 1 << 40, None], 300),
    )
    rows = pa.table(
        {"mover": movers, "time": random.integers(0, 150, 300), "zone": pa.array(zones, pa.int64())}
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(visits, "HELD_BYTES", held_bytes)
        patch.setattr(visits, "_ROWS_PER_READ", 7)
        stays = pa.Table.from_batches(visits.Stays(("mover",), 3)(iter(rows.to_batches(20))))
    found = zip(
        *stays.select(["mover", "zone", "entered", "time", "fixes"]).to_pydict().values(),
        strict=True,
    )
    assert sorted(found, key=repr) == stays_by_loop(zip(*rows.to_pydict().values(), strict=True), 3)


def dbscan(table, radius, least):
    """Return which points are cores, and labels with each border point beside its nearest core."""
    fitted = DBSCAN(eps=radius, min_samples=least, metric="precomputed").fit(table)
    cores = fitted.core_sample_indices_
    is_core = np.isin(np.arange(len(table)), cores)
    nearest = cores[table[:, cores].argmin(axis=1)] if len(cores) else np.arange(len(table))
    return is_core, np.where(fitted.labels_ < 0, -1, fitted.labels_[nearest])


def same_partition(a, b):
    return len(set(zip(a, b, strict=True))) == len(set(a)) == len(set(b))


@given(seeds)
@pytest.mark.parametrize("unit", ["m", "crs"])
def test_cores_and_their_clusters(unit, random):
    xy = awkward_places(random, 150) if unit == "m" else random.integers(0, 25, (150, 2)) * 1.0
    xy = np.vstack([xy, xy[:3].repeat(4, axis=0)])
    table = ground_distances(xy, xy) if unit == "m" else np.hypot(*(xy[:, None] - xy).T)
    radius = (
        max(np.quantile(table, 0.03) * 1.001, 1) if unit == "m" else random.choice([1.0, 2.0, 5.0])
    )
    least = int(random.integers(1, 8))
    is_core, labels = dbscan(table, radius, least)
    cores = Density(Metric(unit), float(radius), least).cores(xy)
    assert sorted(cores["row"]) == np.flatnonzero(is_core).tolist()
    assert same_partition(
        list(zip(cores["least_x"], cores["least_y"], strict=True)), labels[cores["row"]]
    )


def test_a_gap_of_just_the_limit_in_fractions_of_a_second_ends_nothing():
    times = [float(f"1700000000.{tenth}") for tenth in (0, 1, 2, 3, 4, 5, 7, 8, 9)]
    rows = pa.record_batch({"mover": [1] * 9, "time": times, "zone": [1] * 9})
    stays = pa.Table.from_batches(visits.Stays(("mover",), 0.1)(iter([rows])))
    assert stays["fixes"].to_pylist() == [6, 3]
