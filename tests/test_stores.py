"""Listings, folder names, other programs' tables and failing stores, without Spark."""

import pyarrow.fs
import pytest
from pyspark.sql import types as T

from sparkgeo import InputError
from sparkgeo.cli import entry
from sparkgeo.errors import StoreError, TableChangedError
from sparkgeo.sinks.commit import commit, staging, table_files
from sparkgeo.sinks.target import Target
from sparkgeo.sources.folder_columns import folder_columns
from sparkgeo.sources.journal import committed
from sparkgeo.sources.location import Location
from tests.test_commit import NEW, OLD, write


@pytest.mark.parametrize(
    ("values", "declared", "expected"),
    [
        (["9", "10", "-3", "__HIVE_DEFAULT_PARTITION__"], None, T.IntegerType()),
        (["9", "5000000000"], None, T.LongType()),
        (["1.5", "2", "1.0E7"], None, T.DoubleType()),
        (["2024-02-29"], None, T.DateType()),
        (["2024-02-29 10%3A00%3A00"], None, T.TimestampType()),
        *(
            ([text, "7"], None, T.StringType())
            for text in ("01234", "+44", "12D", "1e5", "1.10", "nan", "1_0", "9" * 20)
        ),
        (["10001"], "string", T.StringType()),
        (["true"], "boolean", T.BooleanType()),
        (["1", "300"], "tinyint", T.IntegerType()),
    ],
)
def test_a_folder_column_has_a_type_that_keeps_its_values(values, declared, expected):
    names = [f"/k={value}/a.parquet" for value in values]
    assert folder_columns(names, {"k": declared}, "t") == {"k": expected}


@pytest.mark.parametrize("half_done", [OLD + NEW[:1], OLD + NEW, OLD[1:] + NEW, OLD[1:]])
def test_a_listing_made_during_a_commit_is_made_again(tmp_path, half_done):
    table = Location.of(str(tmp_path))
    write(table, NEW)
    listed, now = ([table / name for name in names] for names in (half_done, NEW))
    assert committed(table.filesystem, listed, lambda: now) == now


class Undeleting(pyarrow.fs.LocalFileSystem):
    def delete_file(self, path):
        if path.endswith(".parquet"):
            raise PermissionError(13, "Permission denied")
        super().delete_file(path)


def test_a_commit_that_leaves_old_files_says_so(tmp_path):
    write(Location.of(str(tmp_path)), OLD)
    table = Location(Undeleting(), str(tmp_path), "t")
    with (
        pytest.raises(StoreError, match="old files could not be deleted"),
        staging(table) as folder,
    ):
        table.filesystem.open_output_stream(f"{folder}/0").close()
        commit(table, {NEW[0]: f"{folder}/0"}, lambda old: old)
    assert table_files(table) == NEW[:1]


@pytest.mark.parametrize(
    "log", ["_delta_log/0.json", ".hoodie/hoodie.properties", "metadata/00001-a.metadata.json"]
)
@pytest.mark.parametrize("inside", ["", "day=1", "data", "data/day=1/hour=2"])
def test_nothing_is_written_inside_a_table_that_a_log_governs(tmp_path, log, inside):
    (tmp_path / log).parent.mkdir()
    (tmp_path / log).touch()
    with pytest.raises(InputError, match="part of an? (Delta|Hudi|Iceberg) table"):
        Target(Location.of(str(tmp_path / inside)), "overwrite").check()


def test_a_folder_of_notes_named_metadata_is_no_iceberg_table(tmp_path):
    (tmp_path / "metadata").mkdir()
    (tmp_path / "metadata/sources.json").touch()
    assert Target(Location.of(str(tmp_path / "data")), "overwrite").check() == []


@pytest.mark.parametrize(
    ("read", "doomed", "refused"),
    [
        ([], "day=1/new", False),
        (["/t/", "/t/day=1/a"], "day=1/a", False),
        (["/t/", "/t/day=1/a"], "day=1/new", True),
        (["/t/", "/t/day=1/a"], "day=2/new", True),
        (["/t/day=1/", "/t/day=1/a"], "day=2/new", False),
        (["/t/day=1/a"], "day=1/new", True),
        (["/t/day=1/a", "/t/day=3/c"], "day=2/new", True),
        (["/t2/", "/t2/day=1/a"], "day=1/new", False),
    ],
)
def test_only_files_that_a_read_would_have_given_count_as_missed(read, doomed, refused):
    target = Target(Location.of("/t"), "overwrite")
    if refused:
        with pytest.raises(TableChangedError):
            target.require_seen([doomed], [doomed], read)
    else:
        target.require_seen([doomed], [doomed], read)


@pytest.mark.parametrize(
    ("error", "code"),
    [
        (InputError("no such column"), 2),
        (RuntimeError("[FAILED_READ_FILE.NO_HINT] a.parquet is not a Parquet file"), 2),
        (StoreError("busy"), 1),
        (TableChangedError("changed"), 1),
        (RuntimeError("Traceback\nsparkgeo.errors.StoreError: busy\n"), 1),
        (RuntimeError("[FAILED_READ_FILE.NO_HINT] a\nCaused by: Status Code: 503"), None),
    ],
)
def test_a_failing_store_does_not_exit_as_bad_input(monkeypatch, error, code):
    def fail(argv):
        raise error

    monkeypatch.setattr(entry, "_run", fail)
    if code:
        assert entry.main([]) == code
    else:
        with pytest.raises(RuntimeError):
            entry.main([])
