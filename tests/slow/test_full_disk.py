"""A write that runs out of space leaves the old file as it was."""

import resource

import pytest

import sparkgeo as sg

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("suffix", ["csv", "geojson", "gpkg"])
def test_a_file_is_never_replaced_by_a_cut_one(spark, tmp_path, suffix):
    rows = spark.range(5000).selectExpr("id", "id / 100 lon", "1D lat")
    rows = sg.with_geometry(rows, ("lon", "lat"))
    sg.write(rows, path := tmp_path / f"t.{suffix}")
    size = path.stat().st_size
    sg.write(rows.limit(3), path, mode="overwrite")
    old, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    for room in (size // 8, size // 2, size * 3 // 4, size * 9 // 10, size - 20):
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
        try:
            with pytest.raises(sg.InputError, match="cannot write"):
                sg.write(rows, path, mode="overwrite")
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert (path.read_bytes(), list(tmp_path.iterdir())) == (old, [path])
