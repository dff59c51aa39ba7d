"""Snapping to a network, by its grid and by its tree. The oracle is Shapely, in metres."""

import numpy as np
import pytest
import shapely
from pyproj import Transformer

from sparkgeo.geometry.layer import Layer, Points, shapely_to_wkb
from sparkgeo.matching.road_graph import Graph

TO_LON_LAT = Transformer.from_crs("+proj=aeqd +lon_0=25 +lat_0=60", 4326, always_xy=True)


@pytest.mark.parametrize("longest", [40, 900], ids=["even edges", "too uneven for a grid"])
def test_a_point_snaps_to_the_nearest_place_in_reach(longest):
    random = np.random.default_rng(3)
    starts = np.vstack([random.uniform(-700, 700, (900, 2)), random.normal(0, 3, (300, 2))])
    lengths = np.where(np.arange(1200) % 9, 20, longest)[:, None]
    lines = shapely.linestrings(
        np.stack([starts, starts + random.uniform(-0.7, 0.7, starts.shape) * lengths], 1)
    )
    xy = np.vstack([random.uniform(-1500, 1500, (2000, 2)), starts[::10]])
    roads = shapely.transform(lines, TO_LON_LAT.transform, interleaved=False)
    graph = Graph.of(Layer.from_wkb(shapely_to_wkb(roads)), "OGC:CRS84", np.zeros(1200), None, 200)
    assert bool(len(graph.grid.item)) == (longest == 40)

    edge, share = graph.snapped(Points(*TO_LON_LAT.transform(*xy.T)))
    a, b = graph.xyz[graph.ends[edge].T]
    in_space = (a + share[:, None] * (b - a)) @ graph.axes
    lon, lat, _ = Transformer.from_crs(4978, 4979, always_xy=True).transform(*in_space.T)
    snapped = np.column_stack(TO_LON_LAT.transform(lon, lat, direction="INVERSE"))
    gaps = shapely.distance(shapely.points(xy), shapely.multilinestrings(lines))
    assert ((edge >= 0) == (gaps <= 200)).all()
    assert np.hypot(*(snapped - xy).T)[edge >= 0] == pytest.approx(gaps[edge >= 0], abs=0.02)
    assert np.isin(share[2000:], (0, 1)).all()
