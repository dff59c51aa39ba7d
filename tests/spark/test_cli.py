import json

import geopandas
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import rasterio
import shapely

from sparkgeo.cli import main

PICKUP = ["--x", "pickup_longitude", "--y", "pickup_latitude"]


@pytest.fixture
def run(spark, capsys):
    def run(*arguments):
        code = main([str(argument) for argument in arguments])
        return code, *capsys.readouterr()

    return run


@pytest.fixture
def taxi(data):
    return data / "nyc/taxi_trips_2009_2016.parquet", data / "nyc/taxi_zones.parquet"


def test_demo_prints_fares_and_draws_a_map(run, tmp_path):
    code, out, _ = run("demo", "-o", tmp_path)
    trips = pq.read_table(tmp_path / "demo_trips.parquet")
    zones = geopandas.read_parquet(tmp_path / "demo_zones.parquet")
    inside = shapely.contains_xy(
        zones.union_all(), trips["pickup_longitude"], trips["pickup_latitude"]
    )
    assert code == 0
    assert f"{inside.sum():,} of 500,000 pickups" in out
    assert (tmp_path / "fares_by_zone.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("flags", ["--mode auto", "--mode hybrid --grid h3"])
def test_known_answers(run, data, taxi, tmp_path, flags):
    inputs = [
        ([taxi[0], data / "nyc/taxi_zones_2263", *PICKUP, "--agg", "fare_amount:sum"], 39_846),
        ([data / "nyc/uber_pickups_2014_04.parquet", taxi[1]], 554_490),
        ([data / "world/cities1000.parquet", data / "world/countries_ne50m.parquet"], 165_677),
    ]
    for arguments, expected in inputs:
        out = tmp_path / f"{expected}.parquet"
        assert run("aggregate", *arguments, "--predicate", "within", *flags.split(), "-o", out)[
            :2
        ] == (0, "")
        assert geopandas.read_parquet(out)["count"].sum() == expected
    fares = geopandas.read_parquet(tmp_path / "39846.parquet")
    assert (round(fares.fare_amount_sum.sum(), 2), fares.crs.to_epsg()) == (449_598.04, 2263)


def test_join_finds_x_and_y_on_either_input(run, taxi, tmp_path):
    arguments = [
        *taxi[::-1],
        *PICKUP,
        "--predicate",
        "contains",
        "--columns",
        "fare_amount",
        "--where",
        "zone = 'East Village'",
    ]
    assert run("join", *arguments, "-o", tmp_path / "out")[0] == 0
    assert len(geopandas.read_parquet(tmp_path / "out")) == 1152


def test_tag_takes_a_config_and_prints_a_table(run, taxi, tmp_path):
    config = tmp_path / "job.toml"
    config.write_text(
        f'left = "{taxi[0]}"\nright = "{taxi[1]}"\n'
        'left_on = ["pickup_longitude", "pickup_latitude"]\nlimit = 99\n'
    )
    code, out, err = run(
        "tag", "--config", config, "--columns", "zone", "--prefix", "pickup_", "--limit", 3
    )
    assert (code, len(out.splitlines()), out.splitlines()[0].split()[-1]) == (0, 4, "pickup_zone")
    assert "Only the first 3 rows" in err


def test_profile_reports_the_work(run, taxi):
    code, out, _ = run("profile", *taxi, *PICKUP, "--predicate", "within")
    assert code == 0
    assert "matches          39,846" in out


def test_control_characters_are_printed_as_text(run, taxi, tmp_path):
    pq.write_table(
        pa.table({"lon": [0.0], "lat": [0.0], "note": ["\x1b[2J\n"]}), tmp_path / "p.parquet"
    )
    assert "\\x1b[2J\\n" in run("tag", tmp_path / "p.parquet", taxi[1])[1]


def test_bad_input_exits_with_2_and_one_message(run, taxi, tmp_path):
    pq.write_table(pa.table({"geometry": [b"\x01\x01\0\0\0cut short"]}), tmp_path / "cut.parquet")
    (tmp_path / "job.toml").write_text("predicat = 'within'")
    (tmp_path / "text.toml").write_text("overwrite = 'false'")
    for arguments, message in [
        ([*taxi, "--config", tmp_path / "text.toml"], "--overwrite"),
        (["nowhere.parquet", taxi[1]], "nowhere.parquet"),
        ([*taxi, "--x", "lon", "--y", "lat"], "no column 'lon'"),
        ([*taxi, "--mode", "quick"], "mode='quick' is not known"),
        ([*taxi, "--fast"], "unrecognized arguments: --fast"),
        ([*taxi, *PICKUP, "--agg", "fare_amount"], "COLUMN:FUNCTION"),
        ([*taxi, *PICKUP, "--where", "fare >"], "not a SQL condition"),
        ([*taxi, "--config", tmp_path / "job.toml"], "Did you mean 'predicate'"),
        ([tmp_path / "cut.parquet", taxi[1]], "left_crs="),
        ([tmp_path / "cut.parquet", taxi[1], "--crs", "4326"], "corrupt WKB"),
    ]:
        code, out, err = run("aggregate", *arguments)
        [line] = [line for line in err.splitlines() if not line.startswith("CRS:")]
        assert (code, out) == (2, "")
        assert message in line


@pytest.fixture
def printed(run, tmp_path):
    """Run a command on inputs given as the text of CSV files, and return its rows and report."""

    def printed(command, *arguments):
        given = [tmp_path / f"{n}.csv" if "\n" in str(a) else a for n, a in enumerate(arguments)]
        for path, text in zip(given, arguments, strict=True):
            if path is not text:
                path.write_text(text)
        out, report = tmp_path / f"{command}.csv", tmp_path / "report.json"
        code, _, err = run(command, *given, "-o", out, "--report", report)
        assert code == 0, err
        return pd.read_csv(out), json.loads(report.read_text())

    return printed


SQUARE = 'zone,wkt\na,"POLYGON ((0 0, 1.5 0, 1.5 2, 0 2, 0 0))"\n'


def test_raster_commands(printed, tmp_path):
    raster, place = tmp_path / "r.tif", rasterio.transform.from_origin(0, 2, 1, 1)
    with rasterio.open(raster, "w", "GTiff", 2, 2, 1, "EPSG:4326", place, "int16") as file:
        file.write(np.array([[1, 2], [3, 4]], np.int16), 1)
    zones, _ = printed("zonal-stats", SQUARE, raster, "--crs", "4326", "--stats", "count,sum")
    assert zones[["zone", "count", "sum"]].values.tolist() == [["a", 3, 7]]
    points, _ = printed("sample", "lon,lat\n1.5,0.5\n9,9\n", raster, "--name", "height")
    assert points.sort_values("lon").height.fillna(-1).tolist() == [4, -1]


def test_visits_and_cluster_commands(printed):
    fixes = "van,ts,lon,lat\n1,0,1,1\n1,30,1,1.0001\n1,60,5,5\n1,90,1,1\n1,900,1,1\n"
    flags = "--by", "van", "--time", "ts", "--max-gap", "10 minutes", "--right-crs", "4326"
    visits, report = printed("visits", fixes, SQUARE, *flags)
    stays = visits.sort_values("entered")[["entered", "dwell_s", "fixes"]].values.tolist()
    assert (stays, report["unmatched"]) == ([[0, 30, 2], [90, 0, 1], [900, 0, 1]], 1)
    found, _ = printed("cluster", fixes, "--distance", 20, "--unit", "m", "--min-points", 3)
    assert found.sort_values("ts").cluster.fillna(-1).tolist() == [0, 0, -1, 0, 0]


def test_nearest_along_a_one_way_street(printed, tmp_path):
    street = shapely.LineString([(0, 0), (0.004, 0)])
    roads = geopandas.GeoDataFrame({"way": ["yes"], "s": [40]}, geometry=[street], crs=4326)
    roads.to_parquet(tmp_path / "roads.parquet")
    homes, shops = "id,lon,lat\n1,0.001,0\n2,0.0035,0\n", "shop,lon,lat\na,0.0009,0\nb,0.003,0\n"
    flags = "--network", tmp_path / "roads.parquet", "--oneway", "way", "--cost", "s"
    near, report = printed("nearest", homes, shops, *flags)
    near = near.sort_values("id")
    assert (near.shop.fillna("").tolist(), report["unmatched"]) == (["b", ""], 1)
    assert near.distance.iloc[0] == pytest.approx(20)
