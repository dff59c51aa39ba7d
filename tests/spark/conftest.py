import contextlib

import geopandas
import pyarrow.parquet as pq
import pytest
import shapely

import sparkgeo as sg
from sparkgeo.samples import write_city
from sparkgeo.spark.session import is_connect
from tests.spark.support import without_arrow_functions


@pytest.fixture(params=["scalar", "mapInArrow", "partitioned"])
def route(request):
    """The join options for each way that a DataFrame's rows can travel."""
    with without_arrow_functions() if request.param == "mapInArrow" else contextlib.nullcontext():
        yield {"strategy": "partitioned", "partitions": 3} if request.param == "partitioned" else {}


@pytest.fixture(scope="session")
def trips(spark, data):
    path = data / "nyc/taxi_trips_2009_2016.parquet"
    return sg.read(spark, path, x="pickup_longitude", y="pickup_latitude")


@pytest.fixture(scope="session")
def taxi_zones(spark, data):
    return sg.read(spark, data / "nyc/taxi_zones.parquet")


@pytest.fixture(scope="session")
def uber(spark, data):
    return sg.read(spark, data / "nyc/uber_pickups_2014_04.parquet")


@pytest.fixture
def city(spark, tmp_path, monkeypatch):
    """The folder that the example configs expect. Spark's JVM keeps its own working folder."""
    monkeypatch.chdir(tmp_path)
    if is_connect(spark):
        pytest.skip("the server resolves relative paths in its own folder")
    trips, zones = write_city(tmp_path / "sparkgeo-demo", 3000)
    trips = pq.read_table(trips).to_pandas()
    land = geopandas.read_parquet(zones).union_all()
    places = trips[["pickup_longitude", "pickup_latitude"]].to_numpy()
    return trips.assign(on_land=shapely.intersects_xy(land, places))
