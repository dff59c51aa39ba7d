import datetime
import gzip
import json
import shutil
import zipfile

import geopandas
import numpy as np
import pandas
import pytest
import shapely

import sparkgeo as sg
from sparkgeo.schema.geometry_type import GeometryType
from sparkgeo.sources import csv_files, csv_pieces, vector
from sparkgeo.sources.pieces import Pieces
from tests import oracle
from tests.spark.support import frame, source_of

CLEAN = 'zip,name,lon,lat,n,day\n01234,"Smith, J",-73.5,40.25,1,2024-05-01\n90210,Åse,2.125,48,,2024-05-02\n'
SEMICOLONS = "zip;name;lon;lat;n;day\n01234;Smith, J;-73,5;40,25;1;2024-05-01\n90210;Åse;2,125;48;;2024-05-02\n"
ROWS = [
    ("01234", "Smith, J", -73.5, 40.25, 1, datetime.date(2024, 5, 1), (-73.5, 40.25)),
    ("90210", "Åse", 2.125, 48, None, datetime.date(2024, 5, 2), (2.125, 48)),
]
HEADER, FIRST, SECOND = CLEAN.splitlines()
SAVED = {
    "clean": CLEAN,
    "semicolons": SEMICOLONS,
    "hinted": "sep=;\n" + SEMICOLONS,
    "tabs": SEMICOLONS.replace(";", "\t")
    .replace(",5", ".5")
    .replace(",25", ".25")
    .replace(",125", ".125"),
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "blank lines": "\n" + CLEAN.replace("\n", "\n\n") + ",,,,,\n  \n",
    "title": "Trips, May 2024\nExported by finance,,,,,\n\n" + CLEAN,
    "padded": f" ZIP , Name,LON ,  LAT,N,Day \n{FIRST}\n{SECOND}",
    "trailing commas": f"{HEADER}\n{FIRST},,\n{SECOND},\n",
    "missing marks": CLEAN.replace(",,", ",NA,"),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_csv_as_people_save_it_gives_the_clean_file_s_rows(spark, tmp_path, name):
    path = tmp_path / ("t.csv.gz" if name == "windows" else "t.csv")
    path.write_bytes(
        gzip.compress(SAVED[name].encode()) if name == "windows" else SAVED[name].encode()
    )
    df = sg.read(spark, path)
    assert oracle.ordered(df.collect()) == ROWS
    assert GeometryType.of(df.schema["geometry"]).crs == "OGC:CRS84"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            CLEAN.replace("2.125", "2.1x").encode(),
            "column 'lon' holds '2.1x', which is not a number",
        ),
        (b'lon,lat\n"1,234","2,345"\n', "could mark decimals or thousands"),
        (b"lon,lat\n-73,5,40,25\n2,1,48,5\n", "no header row"),
        (f"{CLEAN}{FIRST}\n{FIRST}\n{FIRST},oops\n".encode(), "more values than its header"),
        (CLEAN.replace("Åse", '"Ase').encode(), "quote that is never closed"),
        (CLEAN.encode("cp1252"), "not UTF-8 text"),
        (CLEAN.encode("utf-16"), "not UTF-8 text"),
        (b"", "no header row"),
        (f"{CLEAN},Total,-71.375,88.25,1,\n".encode(), "row of totals"),
        (f"{CLEAN}Source: the city\n".encode(), "line that is not a row"),
        (f"{HEADER}\n,,,,trips,\n{FIRST}\n".encode(), "If they are units"),
    ],
)
def test_a_csv_that_is_in_doubt_names_the_cause(spark, tmp_path, content, message):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(sg.InputError, match=message):
        sg.read(spark, tmp_path / "t.csv")


@pytest.mark.parametrize("amount", ["1,250.5", "1.250,5", "1\u00a0250,5", "1'250.5"])
def test_grouped_digits_are_a_number_only_beside_a_decimal_mark(spark, tmp_path, amount):
    (tmp_path / "t.csv").write_text(
        f"x;y;amount;zones;brand\n1;2;{amount};101,202,303;Total\n1;2;7;;Total"
    )
    rows = sg.read(spark, tmp_path / "t.csv").select("amount", "zones").collect()
    assert oracle.ordered(rows) == [(7, None), (1250.5, "101,202,303")]


def test_stated_encodings_and_marks_are_followed(spark, tmp_path):
    (tmp_path / "t.csv").write_bytes('lon,lat,name\n"1,234","2,345",Åse 5" tall\n'.encode("utf-16"))
    row = sg.read(spark, tmp_path / "t.csv", encoding="utf-16", decimal=",").first()
    assert row[:3] == (1.234, 2.345, 'Åse 5" tall')


def test_the_published_taxi_files_join_as_geopandas_has_it(spark, data, taxi_zones):
    zones, files = (
        geopandas.read_parquet(data / "nyc/taxi_zones.parquet"),
        sorted((data / "nyc/trips_csv").iterdir()),
    )
    assert len(files) == 5
    for file in files:
        x, y = (
            ("start_lon", "start_lat")
            if "2009" in file.name
            else ("pickup_longitude", "pickup_latitude")
        )
        rows = pandas.read_csv(file, usecols=range(11), index_col=False).rename(
            columns=lambda n: n.strip().lower()
        )
        points = geopandas.GeoDataFrame(geometry=shapely.points(rows[x], rows[y]), crs=zones.crs)
        expected = sorted(points.sjoin(zones, predicate="within").OBJECTID)
        joined = sg.join(sg.read(spark, file, x=x, y=y), taxi_zones, "within")
        assert sorted(row.OBJECTID for row in joined.collect()) == expected != []
    with pytest.raises(sg.InputError, match="2009-01.csv has no column"):
        sg.read(spark, data / "nyc/trips_csv", x="pickup_longitude", y="pickup_latitude")


@pytest.mark.parametrize("note", ["plain", '"two\nlines"'])
def test_a_large_csv_is_read_by_tasks(spark, tmp_path, monkeypatch, note):
    monkeypatch.setattr(csv_files, "DRIVER_BYTES", 0)
    monkeypatch.setattr(csv_pieces, "_PIECE_BYTES", 9000)
    lines = [f"{i},{i / 100},1,{note},{i if i < 999 else 'late'}\n" for i in range(1000)]
    (tmp_path / "t.csv").write_text("A title\nid,lon,lat,note,mixed\n" + "".join(lines))
    points = sg.read(spark, tmp_path / "t.csv")
    assert (isinstance(source_of(points), Pieces), dict(points.dtypes)["mixed"]) == (True, "string")
    joined = sg.join(points, frame(spark, [shapely.box(-1, 0, 11, 2)], "r")).select("id", "note")
    assert oracle.ordered(joined.collect()) == [(i, note.strip('"')) for i in range(1000)]


@pytest.mark.parametrize("suffix", ["shp", "gpkg", "fgb"])
def test_a_large_layer_is_read_by_tasks(spark, tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(vector, "DRIVER_BYTES", 0)
    monkeypatch.setattr(vector, "_PIECE_BYTES", 20_000)
    layer = geopandas.GeoDataFrame(
        {"n": np.arange(999) * 3 + 7}, geometry=shapely.points(range(999), 1), crs=3857
    )
    layer.to_file(path := tmp_path / f"t.{suffix}", **({"FID": "n"} if suffix == "gpkg" else {}))
    df = sg.read(spark, path)
    assert df.selectExpr("spark_partition_id()").distinct().count() > 1
    assert oracle.ordered(df.collect()) == list(zip(layer.n, layer.geometry.to_wkb(), strict=True))


def test_a_zipped_shapefile_without_its_prj_has_no_crs(spark, data, tmp_path):
    shutil.copytree(data / "nyc/taxi_zones_2263", tmp_path / "zones")
    for name, kept in (("whole", "*"), ("bare", "*.[sd]??")):
        with zipfile.ZipFile(tmp_path / f"{name}.zip", "w") as archive:
            archive.writestr("__MACOSX/zones/._taxi_zones.shp", "")
            for file in (tmp_path / "zones").glob(kept):
                archive.write(file, file.relative_to(tmp_path))
        df = sg.read(spark, tmp_path / f"{name}.zip")
        assert (df.count(), GeometryType.of(df.schema["geometry"]).crs) == (
            263,
            "EPSG:2263" if name == "whole" else None,
        )


def test_line_delimited_geojson_loses_no_line(spark, tmp_path):
    lines = [
        json.dumps(
            {
                "type": "Feature",
                "properties": {"zip": f"0{n}"},
                "geometry": {"type": "Point", "coordinates": [n, 1]},
            }
        )
        for n in range(3)
    ]
    (tmp_path / "t.ndjson.gz").write_bytes(gzip.compress("\r\n\n".join(lines).encode()))
    assert [row.zip for row in sg.read(spark, tmp_path / "t.ndjson.gz").collect()] == [
        "00",
        "01",
        "02",
    ]
    (tmp_path / "cut.geojsonl").write_text("\n".join([*lines, lines[0][:-9], lines[0]]))
    with pytest.raises(sg.InputError, match="cut.geojsonl"):
        sg.read(spark, tmp_path / "cut.geojsonl")


POINT = {"geometry": {"coordinates": [1, 2], "type": "Point"}, "properties": {}, "type": "Feature"}
RING = [[0, 0], [9, 0], [9, 9], [0, 0]]


@pytest.mark.parametrize("by_line", [False, True])
@pytest.mark.parametrize("ids", [[5, 5, 0], [0, 1, 2], ["b", "01", None]], ids=str)
def test_geojson_keeps_its_ids_and_its_text(spark, tmp_path, ids, by_line):
    text = {"odd": "2023-02-30", "clock": "12:30", "day": "2023-02-28"}
    features = [POINT | {"id": each, "properties": text} for each in ids]
    documents = features if by_line else [{"type": "FeatureCollection", "features": features}]
    (tmp_path / "t.geojson").write_text("\n".join(map(json.dumps, documents)))
    rows = sg.read(spark, tmp_path / "t.geojson").drop("geometry").collect()
    assert list(map(tuple, rows)) == [
        (each, "2023-02-30", "12:30", datetime.date(2023, 2, 28)) for each in ids
    ]


def test_lines_of_geojson_may_have_their_keys_in_any_order(spark, tmp_path):
    (tmp_path / "t.geojson").write_text(f"{json.dumps(POINT)}\n" * 3)
    (tmp_path / "array.geojson").write_text(json.dumps([POINT] * 3))
    assert sg.read(spark, tmp_path).count() == 6


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"type": "Faeture"}, "lists 2 features, but only 1"),
        ({"geometry": {"type": "Point", "coordinates": ["1", "2"]}}, "1 geometries that cannot"),
        (
            {"geometry": {"type": "MultiPoint", "coordinates": [[1, 2], [1, None]]}},
            "1 geometries that cannot",
        ),
        (
            {"geometry": {"type": "Polygon", "coordinates": [RING, [["1", "1"]] * 4]}},
            "1 geometries that cannot",
        ),
    ],
)
def test_geojson_that_gdal_would_pass_over_is_refused(spark, tmp_path, change, message):
    features = {"type": "FeatureCollection", "features": [POINT, POINT | change]}
    (tmp_path / "t.geojson").write_text(json.dumps(features))
    with pytest.raises(sg.InputError, match=message):
        sg.read(spark, tmp_path / "t.geojson")
