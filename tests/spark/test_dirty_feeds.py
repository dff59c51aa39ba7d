"""CSV with given types, and with rows that cannot be read."""

import json
from decimal import Decimal

import pyarrow.parquet as pq
import pytest

import sparkgeo as sg
from sparkgeo.cli import main
from sparkgeo.sources import csv_pieces, csv_quotes
from tests.spark.support import spark_setting

FEED = """id,note,lon,lat
1,"two
lines",1.5,2

2,fine,oops,2
3,too,1,2,many
connection lost
99999999999,large,1,2
5,NA,+1.25,NA
"""


def test_a_schema_fixes_the_types_and_the_columns(spark, tmp_path):
    (path := tmp_path / "a.csv").write_text(
        "zip;LON;lat;fare;at;more\n01234;1,5;2;1.234,50;2021-03-14 "
        "02:30:00;x\n7;3;4;;2021-01-01T00:00:00Z;y\n"
    )
    schema = "lon double, lat float, zip string, fare decimal(9,2), at timestamp"
    with spark_setting(spark, "spark.sql.session.timeZone", "America/New_York"):
        df = sg.read(spark, path, schema=schema).drop("geometry")
        assert df.dtypes == spark.createDataFrame([], schema).dtypes
        assert [tuple(row) for row in df.withColumn("at", df.at.cast("string")).collect()] == [
            (1.5, 2, "01234", Decimal("1234.50"), "2021-03-14 03:30:00"),
            (3, 4, "7", None, "2020-12-31 19:00:00"),
        ]
    for wrong, message in [
        ("lon double, lot double", "no column 'lot'"),
        ("more date", "line 2 .* 'x' in column 'more'"),
        ("lon duble", "cannot be parsed"),
    ]:
        with pytest.raises(sg.InputError, match=message):
            sg.read(spark, path, schema=wrong)


@pytest.mark.parametrize(
    ("schema", "ids"), [(None, [1, 5, 99999999999]), ("id int, lon double, lat double", [1, 5])]
)
def test_bad_rows_are_set_aside_with_their_line(spark, tmp_path, schema, ids):
    (path := tmp_path / "feed.csv").write_text(FEED)
    with pytest.raises(sg.InputError, match="line [56] of .*bad_rows="):
        sg.read(spark, path, schema=schema)
    df = sg.read(spark, path, schema=schema, bad_rows=tmp_path / "bad")
    assert sorted(row.id for row in df.collect()) == ids
    bad, lines = pq.read_table(tmp_path / "bad").to_pylist(), FEED.splitlines()
    assert [row["line"] for row in bad] == [5, 6, 7, 8][: 6 - len(ids)]
    assert all(row["row"] == lines[row["line"] - 1] and row["file"] == str(path) for row in bad)
    assert "'oops' in column 'lon'" in bad[0]["reason"]
    with pytest.raises(sg.InputError, match="among the files that are read"):
        sg.read(spark, tmp_path / "*.csv", bad_rows=tmp_path / "bad.csv")


def test_pieces_agree_on_rows_and_lines_where_a_value_spans_a_cut(spark, tmp_path, monkeypatch):
    monkeypatch.setattr(csv_pieces, "_PIECE_BYTES", 300)
    monkeypatch.setattr(csv_pieces, "_BLOCK_BYTES", 100)
    monkeypatch.setattr(csv_quotes, "_READ_BYTES", 100)
    note = '"' + "9,x,POINT (1 1)\n" * 12 + '"'
    lines = [
        f"{n},{note if n % 25 == 24 else 'a'},POINT ({n if n != 60 else '?'} 1)" for n in range(80)
    ]
    (path := tmp_path / "a.csv").write_text(text := "\n".join(["id,note,wkt", *lines]))
    df = sg.read(spark, path, schema="id int, wkt string", bad_rows=tmp_path / "bad")
    assert [row.id for row in df.collect()] == [n for n in range(80) if n != 60]
    assert pq.read_table(tmp_path / "bad")["line"].to_pylist() == [
        text.splitlines().index(lines[60]) + 1
    ]


def test_a_run_counts_bad_rows_and_can_fail_on_them(spark, tmp_path):
    (path := tmp_path / "feed.csv").write_text(FEED)
    job = [
        "index",
        path,
        "--bad-rows",
        tmp_path / "bad.csv",
        "--report",
        tmp_path / "r.json",
        "-o",
        tmp_path / "t",
    ]
    assert [main([*map(str, job), "--fail-over", f"bad_rows={n}%"]) for n in (40, 50)] == [3, 0]
    report = json.loads((tmp_path / "r.json").read_text())
    assert (report["bad_rows"], report["rows_out"]) == (3, 3)


@pytest.mark.parametrize("later", ['"Ann"', "Ann"])
@pytest.mark.parametrize("piece_bytes", [200, 1 << 20])
def test_a_stray_quote_costs_only_its_own_row(spark, tmp_path, monkeypatch, later, piece_bytes):
    monkeypatch.setattr(csv_pieces, "_PIECE_BYTES", piece_bytes)
    monkeypatch.setattr(csv_pieces, "_BLOCK_BYTES", 60)
    monkeypatch.setattr(csv_quotes, "_READ_BYTES", 60)
    names = {20: '"Joe', 70: later}
    lines = [f"{n},{names.get(n, 'a')},1,2" for n in range(80)]
    (path := tmp_path / "a.csv").write_text("\n".join(["id,name,lon,lat", *lines]))
    with pytest.raises(sg.InputError, match="line 22 .* quote that is never closed"):
        sg.read(spark, path)
    df = sg.read(spark, path, bad_rows=tmp_path / "bad")
    assert [row.id for row in df.collect()] == [n for n in range(80) if n != 20]
    assert pq.read_table(tmp_path / "bad")["row"].to_pylist() == [lines[20]]


@pytest.mark.parametrize("schema", [None, "id int, lon double, lat double"])
@pytest.mark.parametrize(
    ("text", "bad"),
    [
        ("id\tlon\tlat\n1\t4,895\t52,37\n", []),
        ("id;lon;lat\n1.0;4.895;52.37\n", []),
        ("id,lon,lat\n2,1,1,1\n1,4.895,52.37\n", [2]),
        ("name,id,lon,lat\na,1,4.895,52.37\nTotal,1,,\n\n", [3]),
    ],
)
def test_good_rows_stay_and_others_go(spark, tmp_path, schema, text, bad):
    (path := tmp_path / "a.csv").write_text(text)
    df = sg.read(spark, path, schema=schema, bad_rows=tmp_path / "bad")
    assert [(row.id, row.lon, row.lat) for row in df.collect()] == [(1, 4.895, 52.37)]
    assert pq.read_table(tmp_path / "bad")["line"].to_pylist() == bad


@pytest.mark.parametrize("name", ["kept", "kept.csv"])
def test_bad_rows_replace_only_bad_rows(spark, tmp_path, name):
    (path := tmp_path / "feed.csv").write_text(FEED)
    for _ in range(2):
        good = sg.read(spark, path, bad_rows=tmp_path / f"bad_{name}")
    sg.write(good, tmp_path / name)
    with pytest.raises(sg.InputError, match="holds something else"):
        sg.read(spark, path, bad_rows=tmp_path / name)
    assert sg.read(spark, tmp_path / name).count() == 3
