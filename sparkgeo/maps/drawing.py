"""`sg.plot` and `sg.explore`."""

from html import escape
from typing import Any

import numpy as np
from pyspark.sql import DataFrame

from sparkgeo.errors import InputError
from sparkgeo.maps.frames import optional
from sparkgeo.maps.layers import MapLayer, map_layer
from sparkgeo.plan.explain import Plan
from sparkgeo.plan.profile import Profile

_MOST_LEGEND_ENTRIES, _MOST_TOOLTIP_COLUMNS = 12, 20
_NO_VALUE = "#d9d9d9"
_INK = "#404040"


def _colours(layer: MapLayer, cmap: str | None) -> tuple[list[str], Any, dict[str, str]]:
    """Return each row's colour, and a scale or the categories' colours for the legend."""
    from matplotlib import cm, colormaps, colors

    if layer.column is None:
        return ["#3b7dd8"] * len(layer.rows), None, {}
    values = layer.rows[layer.column]
    if layer.categorical:
        names = sorted(values.dropna().unique())
        palette = colormaps[cmap or ("tab10" if len(names) <= 10 else "tab20")]
        shades = {name: colors.to_hex(palette(at % palette.N)) for at, name in enumerate(names)}
        legend = {str(name): shade for name, shade in shades.items()}
        return (
            [shades.get(v, _NO_VALUE) for v in values],
            None,
            legend if len(names) <= _MOST_LEGEND_ENTRIES else {},
        )
    numbers = np.ma.masked_invalid(values.astype(float).to_numpy())
    norm = colors.LogNorm() if layer.logarithmic else colors.Normalize()
    scale = cm.ScalarMappable(norm, colormaps[cmap or "YlOrRd"].with_extremes(bad=_NO_VALUE))
    return list(map(colors.to_hex, scale.to_rgba(numbers))), scale, {}


def plot(
    source: DataFrame | Plan | Profile,
    column: str | None = None,
    *,
    title: str | None = None,
    ax: Any = None,
    cmap: str | None = None,
    max_rows: int = 100_000,
) -> Any:
    """Draw a table, coloured by `column`, or a partitioned plan's cells. Return Matplotlib axes.

    >>> sg.plot(sg.aggregate(trips, zones), "count", title="Pickups")

    Over `max_rows` rows are binned in Spark first, and the map says so.
    """
    layer, pyplot = map_layer(source, column, max_rows), optional("matplotlib.pyplot")
    ax = ax or pyplot.subplots(figsize=(8, 6), layout="constrained")[1]
    shades, scale, legend = _colours(layer, cmap)
    is_area = layer.rows.geom_type.str.contains("Polygon").to_numpy()
    binned = bool(layer.note) and not layer.categorical
    for chosen, style in (
        (
            is_area,
            {"edgecolor": _INK, "linewidth": 0 if binned else min(0.5, 8 / len(shades) ** 0.5)},
        ),
        (~is_area, {"linewidth": 0.8, "markersize": max(1, min(20, 2e4 / len(shades)))}),
    ):
        if chosen.any():
            layer.rows[chosen].plot(ax=ax, color=np.array(shades)[chosen], **style)
    # Users' text is never read as Matplotlib's mathematics.
    if scale:
        ax.figure.colorbar(scale, ax=ax, shrink=0.7).set_label(layer.column, parse_math=False)
    if legend:
        patches = [optional("matplotlib.patches").Patch(color=shade) for shade in legend.values()]
        box = ax.legend(
            patches,
            [f" {name}" for name in legend],
            title=layer.column,
            loc="upper left",
            bbox_to_anchor=(1, 1),
        )
        for text in [box.get_title(), *box.get_texts()]:
            text.set_parse_math(False)
    ax.set_title("\n".join(filter(None, [title, layer.note])), parse_math=False)
    ax.set_axis_off()
    return ax


def _as_text(value: object) -> str:
    """Escape for HTML, and for the templates that Folium renders its page through."""
    return escape(str(value)).translate({ord(c): f"&#{ord(c)};" for c in "{}`\\$%"})


def explore(
    source: DataFrame | Plan | Profile,
    column: str | None = None,
    *,
    cmap: str | None = None,
    tiles: str | None = "OpenStreetMap",
    max_rows: int = 20_000,
) -> Any:
    """As `plot`, but return an interactive Folium map with the rows' values in tooltips.

    >>> sg.explore(zones, "zone").save("zones.html")
    """
    folium, layer = optional("folium"), map_layer(source, column, max_rows)
    if layer.rows.crs is None:
        raise InputError("a web map needs to know the CRS. State it with crs=, or use sg.plot.")
    shades, scale, legend = _colours(layer, cmap)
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
    page = folium.Map(tiles=tiles)
    folium.GeoJson(
        features.to_json(),
        marker=folium.CircleMarker(radius=4, fill=True),
        on_each_feature=folium.JsCode(_DRESS),
    ).add_to(page)
    west, south, east, north = shapes.total_bounds
    page.fit_bounds([(south, west), (north, east)])
    if scale:
        to_hex = optional("matplotlib.colors").to_hex
        stops = scale.norm.inverse(np.linspace(1, 0, 5)) if scale.norm.scaled() else []
        legend = {f"{stop:,.5g}": to_hex(scale.to_rgba(stop)) for stop in stops}
    lines = [f"<b>{_as_text(layer.column)}</b>"] if legend else []
    lines += [
        f'<span style="color: {shade}">&#9632;</span> {_as_text(name)}'
        for name, shade in legend.items()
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
