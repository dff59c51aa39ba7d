"""The commit, stopped at each of its steps, on a disk and on S3."""

import contextlib
import itertools
from pathlib import Path

import pyarrow.fs
import pytest

from sparkgeo import InputError
from sparkgeo.sinks.commit import commit, staging, table_files
from sparkgeo.sources.listing import arrow_listing
from sparkgeo.sources.location import Location

OLD = ["day=1/part-a.parquet", "day=2/part-b.parquet"]
NEW = ["day=2/part-c.parquet", "day=3/part-d.parquet"]


class Killed(BaseException):
    pass


class Mortal:
    """A file system that changes nothing more after so many changes."""

    def __init__(self, real, changes):
        self.real, self.left = real, changes

    def __getattr__(self, name):
        if name.startswith(("move", "delete", "open_output")):
            self.left -= 1
            if self.left < 0:
                raise Killed
        return getattr(self.real, name)


def write(table, names, replaced=lambda old: old, committer=None):
    with staging(table) as folder:
        staged = {name: f"{folder}/{number}" for number, name in enumerate(names)}
        for path in [*staged.values(), f"{folder}/a_failed_attempt"]:
            table.filesystem.open_output_stream(path).close()
        commit(committer or table, staged, replaced)


@pytest.fixture(params=["disk", "s3"])
def place(request, tmp_path):
    return str(tmp_path) + "/{}" if request.param == "disk" else request.getfixturevalue("s3")


def test_a_commit_killed_at_any_step_leaves_the_old_table_or_the_new(place):
    outcomes = []
    for changes in itertools.count():
        table = Location.of(place.format(f"t{changes}"))
        write(table, OLD)
        mortal = Mortal(table.filesystem, changes)
        with contextlib.suppress(Killed):
            write(table, NEW, committer=Location(mortal, table.path, ""))
        outcomes.append([file.removeprefix(table / "") for file in arrow_listing(table).files])
        write(table, ["day=9/part-z.parquet"], lambda old: [])
        left = sorted(name for name, info in table.entries().items() if info.is_file)
        assert left == [*outcomes[-1], "day=9/part-z.parquet"]
        if mortal.left >= 0:
            break
    switch = outcomes.index(NEW)
    assert switch > 2
    assert outcomes == [OLD] * switch + [NEW] * (len(outcomes) - switch)


def test_a_live_writer_s_files_are_left_alone_and_a_dead_one_s_are_cleared(tmp_path):
    table = Location.of(str(tmp_path))
    (dead := tmp_path / "_sparkgeo_staging_dead").mkdir()
    with staging(table) as folder:
        write(table, OLD)
        assert (Path(folder).exists(), dead.exists()) == (True, False)


def test_missing_staged_files_change_nothing(tmp_path):
    table = Location.of(str(tmp_path))
    write(table, OLD)
    with pytest.raises(InputError, match="do not share that path"):
        commit(table, {NEW[0]: table / "elsewhere"}, lambda old: old)
    assert table_files(table) == OLD


@pytest.mark.parametrize(
    "stray", ["notes.txt", "photos/part-1.parquet", "_delta_log/0.json", ".git/x"]
)
def test_a_folder_with_anything_else_is_not_a_table(tmp_path, stray):
    (tmp_path / stray).parent.mkdir(exist_ok=True)
    (tmp_path / stray).touch()
    with pytest.raises(InputError, match="will not be overwritten"):
        table_files(Location(pyarrow.fs.LocalFileSystem(), str(tmp_path), "t"))
