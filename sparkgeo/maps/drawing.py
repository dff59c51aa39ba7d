"""`sg.plot` and `sg.explore`."""

import textwrap
import weakref
from html import escape
from typing import Any

import numpy as np
import shapely
from pyspark.sql import DataFrame

from sparkgeo.api.signatures import checked
from sparkgeo.arrays import Floats
from sparkgeo.errors import InputError
from sparkgeo.geometry.crs import crs_text, same_crs
from sparkgeo.geometry.reprojection import move_vertices
from sparkgeo.maps.colours import colours_of, number_texts
from sparkgeo.maps.frames import optional
from sparkgeo.maps.layers import map_layer
from sparkgeo.plan.explain import Plan
from sparkgeo.plan.profile import Profile

_MOST_TOOLTIP_COLUMNS = 20
_INK = "#404040"
# The CRS of the first layer on each of Matplotlib's axes.
_systems: "weakref.WeakKeyDictionary[Any, Any]" = weakref.WeakKeyDictionary()


@checked
def plot(
    source: DataFrame | Plan | Profile,
    column: str | None = None,
    *,
    title: str | None = None,
    ax: Any = None,
    cmap: Any = None,
    scale: str | None = None,
    legend: bool | str = True,
    color: str | None = None,
    crs: Any = None,
    max_rows: int = 100_000,
) -> Any:
    """Draw a table, coloured by `column`, or a partitioned plan's cells. Return Matplotlib axes.

    >>> sg.plot(sg.aggregate(trips, zones), "count", scale="quantile", legend="Pickups")

    Args:
        ax: Axes to draw on, over what is there.
        cmap: One of Matplotlib's colour maps.
        scale: "linear", "log" or "quantile".
        legend: Its title, in place of the column's name, or False for none.
        color: The one colour of a layer with no `column`. With "none", polygons are outlines.
        crs: The CRS to draw in. By default, that of the first layer that `sg.plot` drew there.
        max_rows: More rows than this are binned in Spark first, and the map says so.
    """
    layer, pyplot = map_layer(source, column, max_rows, False), optional("matplotlib.pyplot")
    colours = colours_of(layer, cmap, scale, color)
    ax = ax or pyplot.subplots(figsize=(8, 6), layout="compressed")[1]
    if crs and (first := _systems.get(ax)) and not same_crs(crs_text(first), crs_text(crs)):
        raise InputError(f"these axes are not in crs={crs!r}. Give it with their first layer.")
    rows, crs = layer.rows, _systems.setdefault(ax, crs_text(crs) if crs else layer.rows.crs)
    if rows.crs and crs and not same_crs(crs_text(rows.crs), crs_text(crs)):
        moved = move_vertices(rows.geometry.to_numpy(), crs_text(rows.crs), crs_text(crs))
        rows = optional("geopandas").GeoDataFrame(geometry=moved, crs=crs)
    _draw(ax, rows, colours.rows, layer.is_binned)
    # Users' text is never read as Matplotlib's mathematics.
    heading = legend if isinstance(legend, str) else layer.column
    if legend and colours.ramp:
        ticks = optional("matplotlib.ticker").FuncFormatter(lambda value, _: f"{value:,.10g}")
        ax.figure.colorbar(colours.ramp, ax=ax, shrink=0.7, format=ticks).set_label(
            heading, parse_math=False
        )
    if legend and colours.keys:
        if earlier := ax.get_legend():
            ax.add_artist(earlier).set_clip_on(False)
        box = ax.legend(
            [optional("matplotlib.patches").Patch(color=shade) for _, shade in colours.keys],
            [f" {name}" for name, _ in colours.keys],
            title=heading,
            loc="lower left" if earlier else "upper left",
            bbox_to_anchor=(1, 0 if earlier else 1),
        )
        for text in [box.get_title(), *box.get_texts()]:
            text.set_parse_math(False)
    ax.set_title(
        "\n".join(filter(None, [title, ax.get_title(), textwrap.fill(layer.note, 60)])),
        parse_math=False,
    )
    ax.set_axis_off()
    return ax


def _draw(ax: Any, rows: Any, shades: Floats, is_binned: bool) -> None:
    shapes, count = rows.geometry.to_numpy(), len(rows)
    dimensions = shapely.get_dimensions(shapes)
    if is_binned:
        # GeoPandas would take a second to make a path of each square.
        corners = shapely.get_coordinates(shapes).reshape(-1, 5, 2)
        squares = optional("matplotlib.collections").PolyCollection
        ax.add_collection(
            squares(corners, facecolors=shades[dimensions == 2], linewidths=0, antialiaseds=False)
        )
        ax.autoscale_view()
        is_lon_lat = rows.crs and rows.crs.is_geographic
        ax.set_aspect(1 / max(np.cos(np.radians(np.mean(ax.get_ylim()))), 0.1) if is_lon_lat else 1)
        return
    for dimension, style in (
        (2, {"edgecolor": _INK, "linewidth": min(0.5, 8 / count**0.5)}),
        (1, {"linewidth": 0.8}),
        (0, {"linewidth": 0, "markersize": max(1, min(20, 2e4 / count))}),
    ):
        if (chosen := dimensions == dimension).any():
            # Layers lie in the order in which they are drawn.
            rows[chosen].plot(ax=ax, color=shades[chosen], zorder=1, **style)


def _as_text(value: object) -> str:
    """Escape for HTML, and for the templates that Folium renders its page through."""
    return escape(str(value)).translate({ord(c): f"&#{ord(c)};" for c in "{}`\\$%"})


@checked
def explore(
    source: DataFrame | Plan | Profile,
    column: str | None = None,
    *,
    cmap: Any = None,
    scale: str | None = None,
    legend: bool | str = True,
    color: str | None = None,
    tiles: str | None = "OpenStreetMap",
    max_rows: int = 20_000,
) -> Any:
    """As `plot`, but return an interactive Folium map with the rows' values in tooltips.

    >>> sg.explore(zones, "zone").save("zones.html")
    """
    folium, layer = optional("folium"), map_layer(source, column, max_rows, True)
    if layer.rows.crs is None:
        raise InputError("a web map needs to know the CRS. State it with crs=, or use sg.plot.")
    colours, to_hex = colours_of(layer, cmap, scale, color), optional("matplotlib.colors").to_hex
    shades = [to_hex(shade) if shade[3] else "none" for shade in colours.rows]
    plain = layer.rows.select_dtypes(exclude="geometry")
    plain = plain[sorted(plain, key=lambda name: name != layer.column)[:_MOST_TOOLTIP_COLUMNS]]
    tips = [
        "<br>".join(
            f"<b>{_as_text(n)}</b> {_as_text(str(v)[:200])}"
            for n, v in zip(plain, row, strict=True)
        )
        for row in plain.to_numpy(object)
    ]
    shapes = layer.rows.geometry.to_crs(4326).reset_index(drop=True)
    features = optional("geopandas").GeoDataFrame(
        {"tip": tips, "shade": shades}, geometry=shapes.to_numpy(), crs=4326
    )
    page = folium.Map(tiles=tiles, prefer_canvas=True)
    folium.GeoJson(
        features.to_json(),
        marker=folium.CircleMarker(radius=4, fill=True),
        on_each_feature=folium.JsCode(_DRESS),
    ).add_to(page)
    west, south, east, north = shapes.total_bounds
    page.fit_bounds([(south, west), (north, east)])
    keys, ramp = colours.keys, colours.ramp
    if ramp and ramp.norm.scaled():
        stops = list(ramp.norm.inverse(np.linspace(1, 0, 5)))
        keys = tuple(zip(number_texts(stops), map(ramp.to_rgba, stops), strict=True))
    lines = []
    if legend and keys:
        lines = [f"<b>{_as_text(legend if isinstance(legend, str) else layer.column)}</b>"]
        lines += [
            f'<span style="color: {to_hex(shade)}">&#9632;</span> {_as_text(name)}'
            for name, shade in keys
        ]
    if lines := lines + ([_as_text(layer.note)] if layer.note else []):
        page.get_root().html.add_child(folium.Element(_LEGEND.format("<br>".join(lines))))
    return page


_DRESS = f"""function(feature, layer) {{
    const shade = feature.properties.shade, isLine = feature.geometry.type.includes("Line");
    layer.setStyle({{color: isLine ? shade : "{_INK}", weight: isLine ? 2 : 0.5}});
    layer.setStyle({{fillColor: shade, fillOpacity: 0.7}});
    if (feature.properties.tip) layer.bindTooltip(feature.properties.tip, {{sticky: true}});
}}"""
_LEGEND = (
    '<div style="position: fixed; z-index: 1000; top: 10px; right: 10px; max-width: 16em; '
    'padding: 6px 10px; background: white; font: 13px sans-serif">{}</div>'
)
