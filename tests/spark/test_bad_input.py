import pytest
import shapely
from pyspark.sql import functions as F

import sparkgeo as sg
from sparkgeo.spark.session import is_connect
from tests.spark.support import frame


@pytest.fixture(scope="module")
def dots(spark):
    return frame(spark, ["POINT (1 1)"]).withColumns(
        {"name": F.lit("a"), "lon": F.lit(1), "lat": F.lit(1)}
    )


@pytest.fixture(scope="module")
def zones(spark):
    return frame(spark, [shapely.box(0, 0, 2, 2)]).withColumn("name", F.lit(1))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda a, b: sg.join(a, b, how="outer"), "how='outer' is not known.*full"),
        (
            lambda a, b: sg.join(a, b, columns=["nmae"]),
            "right side has no column 'nmae'. Did you mean 'name'",
        ),
        (lambda a, b: sg.join(a, b, left_on="id"), "holds bigint, not geometry"),
        (lambda a, b: sg.join(a, b, left_on=("lat", "lon")), "wrong way round"),
        (
            lambda a, b: sg.join(a, b, left_on=("id", "id")),
            "CRS of the left side is unknown.*left_crs=",
        ),
        (lambda a, b: sg.join(a, b.drop("geometry")), "right side has no geometry.*right_on="),
        (lambda a, b: sg.join(a, "zones.shp"), "not a Spark DataFrame"),
        (lambda a, b: sg.join(a, b, on="name"), "string on the left and int on the right"),
        (lambda a, b: sg.tag(a, b, how="left"), "no option 'how'"),
        (lambda a, b: sg.aggregate(a, b, {"id": "median"}), "'median' is not known"),
        (lambda a, b: sg.aggregate(a, b, {"name": "sum"}), "cannot take the sum of 'name'"),
        (lambda a, b: sg.write(a, "out.shp"), "does not write .shp"),
    ],
)
def test_bad_arguments_are_refused_before_any_job(spark, dots, zones, call, message):
    def jobs():
        return [] if is_connect(spark) else spark.sparkContext.statusTracker().getJobIdsForGroup()

    before = set(jobs())
    with pytest.raises(sg.InputError, match=message):
        call(dots, zones)
    assert set(jobs()) <= before


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("missing.parquet", None, "no such file|PATH_NOT_FOUND"),
        ("cut.parquet", b"PAR1 and no more", "not a whole Parquet file"),
        ("trips.xlsx", b"PK", "sg.with_geometry"),
        ("zones.shp", b"not a shapefile", "cannot be read"),
    ],
)
def test_bad_files_are_named(spark, tmp_path, name, content, message):
    if content:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(sg.InputError, match=message) as caught:
        sg.read(spark, tmp_path / name)
    assert name in str(caught.value)


def test_an_expression_loses_the_crs(dots, zones):
    with pytest.raises(sg.InputError, match="right_crs="):
        sg.join(dots, zones.withColumn("geometry", F.expr("nvl(geometry, null)")))


def test_two_readings_of_the_columns_ask_for_a_choice(spark, data):
    with pytest.raises(
        sg.InputError, match="pickup_longitude/pickup_latitude or dropoff_longitude"
    ):
        sg.read(spark, data / "nyc/taxi_trips_2009_2016.parquet")


def test_corrupt_wkb_is_named_on_either_side_and_the_session_lives(spark, dots, zones):
    def cut(df):
        return df.withColumn("geometry", F.substring("geometry", 1, 15))

    with pytest.raises(sg.InputError, match="right column 'geometry' holds corrupt WKB.*truncated"):
        sg.aggregate(dots, cut(zones), right_crs=4326)
    with pytest.raises(Exception, match="left column 'geometry' holds corrupt WKB.*truncated"):
        sg.tag(cut(dots), zones, left_crs=4326).collect()
    assert sg.tag(cut(dots), zones, left_crs=4326, invalid="skip").first().name_right is None


def test_repairs_are_counted(spark, dots, caplog):
    bowties = frame(spark, ["POLYGON ((0 0, 4 4, 4 0, 0 4, 0 0))"] * 2)
    assert sg.aggregate(dots, bowties).select(F.sum("count")).first()[0] == 2
    assert "Repaired 2 invalid geometries in the right column 'geometry'" in caplog.text


def test_sides_without_a_crs_share_a_plane_unless_the_signs_say_otherwise(spark, caplog):
    dot, far = (
        frame(spark, ["POINT (1 1)"], crs=None),
        frame(spark, [shapely.box(5e5, 5e6, 6e5, 6e6)], crs=None),
    )
    assert sg.join(dot, frame(spark, [shapely.box(0, 0, 2, 2)], crs=None)).count() == 1
    assert not caplog.text
    assert sg.join(dot, far).count() == 0
    assert "do not meet" in caplog.text


def test_sides_are_in_the_srids_that_their_values_carry(spark):
    dot = shapely.to_wkb(shapely.set_srid(shapely.Point(1, 1), 4326), include_srid=True)
    left = spark.range(1).select(F.lit(dot).alias("geom"))
    for low, high, count in ((0, 2, 0), (111_000, 112_000, 1)):
        right = spark.sql(f"select 'SRID=3857;{shapely.box(low, low, high, high)}' wkt")
        assert sg.join(left, right).count() == count


def test_a_kept_zone_is_never_silently_taken_for_the_left_geometry(dots, zones):
    tagged = sg.tag(dots.drop("geometry"), zones, keep_geometry=True)
    with pytest.raises(sg.InputError, match="could be geometry or lon/lat"):
        sg.join(tagged, zones)


@pytest.mark.parametrize("value", ["x'0101'", "'POINT (1'"])
def test_an_error_advises_only_options_that_the_call_takes(spark, tmp_path, value):
    broken = sg.with_geometry(spark.sql(f"SELECT {value} geometry"), "geometry", crs=4326)
    with pytest.raises(Exception, match='its row. With invalid="skip"'):
        sg.join(broken, broken).collect()
    for call in (sg.dissolve, lambda df: sg.write(df, tmp_path / "t")):
        with pytest.raises(Exception, match="filter out its row.(?! With)"):
            call(broken).collect()
