"""Zones and points against rasters. The oracle is Shapely's overlay of every pixel."""

import geopandas
import numpy as np
import pytest
import rasterio
import shapely
from pyproj import Geod, Transformer
from rasterio.transform import Affine

import sparkgeo as sg
from sparkgeo.api import rasters
from sparkgeo.rasters import tiles
from tests.spark.support import STRATEGIES, frame

RANDOM = np.random.default_rng(2)
VALUES = RANDOM.integers(0, 6, (70, 90)).astype(np.int16)
NORTH_UP = Affine(0.1, 0, 176, 0, -0.1, 65)
STATS = ["count", "sum", "mean", "min", "max", "stddev"]
# In pixels: with a hole, along pixels' edges, within one pixel, partly outside, and far away.
ZONES = [
    shapely.Point(40, 33).buffer(30).difference(shapely.Point(35, 30).buffer(9.3)),
    shapely.box(16, 16, 48, 32),
    shapely.Polygon([(3.2, 3.2), (3.3, 3.2), (3.2, 3.4)]),
    shapely.MultiPolygon(
        [shapely.box(-9, -9, 7.5, 2.5), shapely.Polygon([(80, 60), (70, 99), (120, 65)])]
    ),
    shapely.box(200, 0, 210, 9),
]


def write(path, values, transform, crs=4326, mask=None, **profile):
    size = {"height": len(values), "width": values.shape[1], "count": 1, "dtype": values.dtype}
    blocks = {"tiled": True, "blockxsize": 16, "blockysize": 16}
    with rasterio.open(
        path, "w", "GTiff", crs=crs, transform=transform, **size | blocks | profile
    ) as file:
        file.write(values, 1)
        if mask is not None:
            file.write_mask(mask)
            file.scales, file.offsets = [-0.5], [1e6]
    return path


def on_map(shapes, transform):
    return shapely.transform(shapes, lambda xy: np.column_stack(transform * xy.T))


def shares(zone, shape=VALUES.shape):
    rows, columns = np.indices(shape)
    return shapely.area(
        shapely.intersection(shapely.box(columns, rows, columns + 1, rows + 1), zone)
    )


def statistics(weights, values):
    weights, values = weights[weights > 1e-9], values[weights > 1e-9]
    if not len(values):
        return [0, *[np.nan] * 5]
    mean = np.average(values, weights=weights)
    spread = np.average((values - mean) ** 2, weights=weights) ** 0.5
    return [weights.sum(), weights @ values, mean, values.min(), values.max(), spread]


@pytest.fixture(autouse=True)
def small_windows(monkeypatch):
    monkeypatch.setattr(tiles, "_WINDOW_SIDE", 16)


@pytest.fixture
def folder(tmp_path):
    """Two tiles across the antimeridian, with nodata, a mask, a scale and an offset."""
    mask = np.indices(VALUES.shape).sum(axis=0) % 7 > 0
    for start, stop in ((0, 50), (50, 90)):
        moved = NORTH_UP * Affine.translation(start, 0)
        write(
            tmp_path / f"{start}.tif",
            VALUES[:, start:stop],
            moved,
            mask=mask[:, start:stop],
            nodata=5,
        )
    return tmp_path, mask & (VALUES != 5), VALUES * -0.5 + 1e6


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_each_pixel_counts_by_the_share_that_a_zone_covers(spark, folder, strategy):
    path, has_data, values = folder
    zones = frame(spark, [*on_map(ZONES, NORTH_UP), None])
    found = (
        sg.zonal_stats(zones, path, STATS, strategy=strategy).orderBy("id").select(STATS).collect()
    )
    for row, zone in zip(found, [*ZONES, shapely.Polygon()], strict=True):
        assert np.array(row, float) == pytest.approx(
            statistics(shares(zone) * has_data, values), rel=1e-8, abs=1e-8, nan_ok=True
        )


def test_zones_move_into_a_rotated_raster_s_crs_and_classes_get_ground_area(spark, tmp_path):
    transform = Affine.translation(1e6, 8e6) * Affine.rotation(20) * Affine.scale(900, -900)
    path = write(tmp_path / "classes.tif", VALUES, transform, 3857, tiled=False, blockysize=3)
    move = Transformer.from_crs(3857, 4326, always_xy=True).transform
    drawn = shapely.transform(
        on_map(shapely.segmentize(ZONES, 0.05), transform), move, interleaved=False
    )
    found = sg.zonal_stats(frame(spark, drawn), path, categorical=True).toPandas()
    counts = found[found.id == 0].sort_values("value")["count"].tolist()
    assert counts == pytest.approx(np.bincount(VALUES.ravel(), shares(ZONES[0]).ravel()), rel=1e-6)
    ground = abs(Geod(ellps="WGS84").geometry_area_perimeter(drawn[1])[0])
    assert found[found.id == 1].area_m2.sum() == pytest.approx(ground, rel=1e-5)
    assert found[found.id == 4][["count", "area_m2"]].to_numpy().tolist() == [[0, 0]]


@pytest.mark.parametrize("cached_bytes", [0, 1 << 20])
def test_a_sample_is_the_pixel_under_each_point(spark, folder, monkeypatch, cached_bytes):
    monkeypatch.setattr(rasters, "CACHED_BYTES", cached_bytes)
    (path, has_data, values), places = folder, RANDOM.uniform(-5, 95, (300, 2))
    points = frame(spark, [*on_map(shapely.points(places), NORTH_UP), None])
    found = [row.value for row in sg.sample(points, path).orderBy("id").collect()]
    pixels = np.floor(places).astype(int).tolist()
    assert found == [
        *(
            values[y, x] if 0 <= x < 90 and 0 <= y < 70 and has_data[y, x] else None
            for x, y in pixels
        ),
        None,
    ]


def test_the_people_of_sao_miguel(spark, data):
    people, towns = (
        data / "sao_miguel" / name for name in ("gpw_v411_2020_count_2020.tif", "concelhos.gpkg")
    )
    with rasterio.open(people) as file:
        values, zones = file.read(1, masked=True), geopandas.read_file(towns).to_crs(file.crs)
        inside = on_map(zones.geometry.make_valid().to_numpy(), ~file.transform)
    expected = [(shares(zone, values.shape) * values).sum() for zone in inside]
    found = sg.zonal_stats(sg.read(spark, towns), people, "sum").collect()
    assert sorted(row["sum"] for row in found) == pytest.approx(sorted(expected), rel=1e-6)


def test_bad_rasters_are_named(spark, tmp_path):
    zones, good = frame(spark, ZONES[:1]), write(tmp_path / "a.tif", VALUES, NORTH_UP)
    (tmp_path / "cut.tiff").write_bytes(good.read_bytes()[:5000])
    write(tmp_path / "b.tif", VALUES, NORTH_UP * Affine.translation(89, 0))
    write(tmp_path / "bare.tiff", VALUES, NORTH_UP, None)
    for name, message in {
        "*.tif": "overlap",
        "cut.tiff": "cut short",
        "bare.tiff": "no CRS",
    }.items():
        with pytest.raises(sg.InputError, match=message):
            sg.zonal_stats(zones, tmp_path / name)
    with pytest.raises(sg.InputError, match="from 1 to 1"):
        sg.sample(zones, good, band=2)


def test_a_rounded_nodata_and_a_repeated_column_are_left_out(spark, tmp_path):
    values = np.ones((3, 361), np.float32)
    values[0, 359] = np.finfo(np.float32).min
    path = write(tmp_path / "a.tif", values, Affine(1, 0, -180.5, 0, -1, 3), nodata=-3.40282e38)
    zone = frame(spark, [shapely.box(170, 0, 190, 3)])
    found = sg.zonal_stats(zone, path, ["count", "sum"], band=np.int64(1)).first()
    assert (found["count"], found["sum"]) == pytest.approx((59, 59))
    assert (
        sg.sample(frame(spark, ["POINT (179 2.5)", "POINT (180 2.5)"]), path).toPandas().value.sum()
        == 1
    )
