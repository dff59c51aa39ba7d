import shutil
from pathlib import Path

import geopandas
import matplotlib
import nbformat
import numpy as np
import pandas
import pytest
import shapely
from matplotlib import pyplot
from pyspark.sql import functions as F

import sparkgeo as sg
from sparkgeo.maps.layers import map_layer
from tests.spark.support import frame, points_at

matplotlib.use("agg")

NOTEBOOKS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))
HOSTILE = "</script><img src=x onerror=alert(1)> {{7*7}} ${1} $\\frac$ `"


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def test_geopandas_round_trip(spark):
    columns = {
        "cell": pandas.array([617524582724927487, None], "Int64"),
        "at": pandas.to_datetime(["2024-01-02 03:04:05", None]),
        "other": geopandas.GeoSeries([shapely.Point(1, 2, 3), None], crs=3857),
    }
    original = geopandas.GeoDataFrame(columns, geometry=[shapely.box(0, 0, 1, 1), None], crs=2263)
    back = sg.to_geopandas(sg.from_geopandas(spark, original))
    assert (back.crs, back["other"].crs, back.cell.tolist()) == (
        2263,
        3857,
        [617524582724927487, None],
    )
    assert (back.geometry.tolist(), back["other"][0].z) == (original.geometry.tolist(), 3)
    assert back["at"][0] == original["at"][0]


def test_a_large_table_is_binned_and_the_map_says_so(trips):
    axes = sg.plot(trips, "fare_amount", max_rows=1000)
    assert axes.get_title().startswith("40,686 rows, binned into squares of")
    assert "not shown" in axes.get_title().replace("\n", " ")
    assert axes.get_xlim()[1] < -73


def test_bins_count_every_row_and_show_means_and_categories(spark):
    rows = points_at(spark, 200_000, "if(id < 9, 1e30, id % 500 / 100)", "id div 500 / 100")
    rows = rows.selectExpr("geometry", "x", "if(x < 2, 'west', 'east') side")
    means, sides = (map_layer(rows, name, 10, False).rows for name in ("x", "side"))
    assert means["rows"].sum() == 200_000 - 9
    assert means["mean x"].to_numpy() == pytest.approx(
        shapely.get_x(shapely.centroid(means.geometry)), abs=0.04
    )
    assert ((sides["commonest side"] == "west") == (sides.bounds.minx < 2)).all()


def test_scales_strays_and_a_second_crs(spark):
    dots = points_at(spark, 100, "if(id = 0, 0, 10 + id / 100)", "50").selectExpr(
        "geometry", "pow(id, 4) n"
    )
    axes = sg.plot(dots, "n", scale="quantile", legend="Count")
    assert (
        np.unique(axes.collections[0].get_facecolors(), axis=0, return_counts=True)[1].max() == 15
    )
    assert (axes.get_legend().get_title().get_text(), axes.get_title()) == (
        "Count",
        "1 far away are not shown",
    )
    sg.plot(
        frame(spark, [shapely.box(1.12e6, 6.44e6, 1.2e6, 6.45e6)], crs=3857),
        "id",
        ax=axes,
        scale="log",
    )
    assert 9.9 < axes.get_xlim()[0] < axes.get_xlim()[1] < 11.1


def test_attribute_text_stays_text(spark):
    df = frame(spark, [shapely.box(0, 0, 1, 1), shapely.Point(2, 2)]).withColumn(
        HOSTILE, F.lit(HOSTILE)
    )
    page = sg.explore(df, HOSTILE).get_root().render()
    assert not any(text in page for text in ("<img", "u003cimg", "{{7*7}}", "${1}", "; 49 "))
    assert "&lt;img src=x" in page
    axes = sg.plot(df, HOSTILE, title=HOSTILE)
    axes.figure.canvas.draw()
    assert axes.get_legend().get_texts()[0].get_text().strip() == HOSTILE


def test_a_plan_shows_as_a_table(spark):
    dots = frame(spark, ["POINT (1 1)"])
    assert "<tr><th" in sg.explain(dots, dots)._repr_html_()


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
@pytest.mark.slow
def test_a_notebook_runs(spark, path, monkeypatch):
    monkeypatch.setenv("SPARKGEO_TRIPS", "20000")
    notebook, names = nbformat.read(path, 4), {}
    nbformat.validate(notebook)
    for cell in notebook.cells:
        if cell.cell_type == "code":
            exec(cell.source, names)
    shutil.rmtree(names["folder"])
    assert pyplot.get_fignums()


def test_close_numbers_and_places_beside_180_stay_apart_and_together(spark):
    fiji = points_at(spark, 40, "(179.8 + id / 100 + 180) % 360 - 180", "-17")
    ax = sg.plot(fiji.selectExpr("*", "1000 + id / 100 depth"), "depth", scale="quantile")
    assert len({text.get_text() for text in ax.get_legend().get_texts()}) == 7
    square = frame(spark, [shapely.box(0, 0, 1, 1)]).selectExpr("*", "repeat('long ', 5) name")
    legend = sg.plot(square, "name").get_legend()
    legend.figure.canvas.draw()
    assert legend.get_window_extent().x1 <= legend.figure.bbox.x1
    assert 179 < min(ax.get_xlim()) < 180 < max(ax.get_xlim()) < 181 and not ax.get_title()
    for options, message in [
        ({"color": "blu"}, "not a colour"),
        ({"ax": ax, "crs": 3857}, "first layer"),
        ({"column": "geometry"}, "is the geometry"),
    ]:
        with pytest.raises(sg.InputError, match=message):
            sg.plot(fiji, **options)
