"""From a layer's values to colours and a legend."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from sparkgeo.arrays import Floats
from sparkgeo.errors import InputError, require_choice, suggest
from sparkgeo.maps.layers import MapLayer

SCALES = ("linear", "log", "quantile")
_MOST_CATEGORIES, _CLASSES = 20, 7
_NO_VALUE, _PLAIN = "#d9d9d9", "#3b7dd8"


class Colours(NamedTuple):
    """Each row's RGBA. `ramp` is Matplotlib's continuous scale, and `keys` are legend entries."""

    rows: Floats
    ramp: Any = None
    keys: tuple[tuple[str, Any], ...] = ()


def colours_of(layer: MapLayer, cmap: Any, scale: str | None, color: str | None) -> Colours:
    from matplotlib import cm, colormaps, colors

    if isinstance(cmap, str) and cmap not in colormaps:
        close = suggest(cmap, colormaps).partition("Choose")[0]
        raise InputError(f"cmap={cmap!r} is not one of Matplotlib's colour maps. {close}".strip())
    if color is not None and not colors.is_color_like(color):
        raise InputError(f'color={color!r} is not a colour, such as "blue" or "#3b7dd8".')
    scale = scale or ("log" if layer.is_binned and layer.column == "rows" else "linear")
    require_choice("scale", scale, SCALES)
    if layer.column is None:
        return Colours(np.tile(colors.to_rgba(color or _PLAIN), (len(layer.rows), 1)))
    if layer.categorical:
        return _by_category(layer.rows[layer.column], cmap)
    numbers = np.ma.masked_invalid(layer.rows[layer.column].astype(float).to_numpy())
    known, palette = (
        numbers.compressed(),
        colormaps.get_cmap(cmap or "YlOrRd").with_extremes(bad=_NO_VALUE),
    )
    if scale == "quantile" and len(known):
        tops = np.unique(np.quantile(known, np.arange(1, _CLASSES + 1) / _CLASSES, method="lower"))
        classes, shades = (
            np.searchsorted(tops, numbers.filled(np.inf)),
            palette(np.linspace(0, 1, len(tops))),
        )
        lows = [known[known > top].min() for top in (-np.inf, *tops[:-1])]
        texts = number_texts([*lows, *tops])
        names = [
            a if a == b else f"{a} to {b}" for a, b in zip(texts, texts[len(lows) :], strict=False)
        ]
        return Colours(
            np.vstack([shades, palette.get_bad()])[classes],
            None,
            tuple(zip(names, shades, strict=True))[::-1],
        )
    norm = colors.Normalize()
    if scale == "log" and (known < 0).any():
        raise InputError(
            f'scale="log" cannot show the negative values of {layer.column!r}. Use "quantile".'
        )
    if scale == "log" and known.any():
        least = known[known > 0].min()
        norm = colors.LogNorm() if known.all() else colors.SymLogNorm(least, 0.3, 0, known.max())
    ramp = cm.ScalarMappable(norm, palette)
    return Colours(ramp.to_rgba(numbers), ramp)


def _by_category(values: Any, cmap: Any) -> Colours:
    """Too many to list, the rare share one grey. If all are rare, colours only tell them apart."""
    from matplotlib import colormaps, colors

    counts = values.value_counts()
    common = counts[: _MOST_CATEGORIES - (len(counts) > _MOST_CATEGORIES)]
    is_listed = 2 * common.sum() > counts.sum()
    names = sorted((common if is_listed else counts).index)
    palette = colormaps.get_cmap(cmap or ("tab10" if len(names) <= 10 else "tab20"))
    is_ramp = palette.N > _MOST_CATEGORIES
    shades = palette(
        np.linspace(0, 1, len(names)) if is_ramp else np.arange(len(names)) % palette.N
    )
    places = (
        values.map({name: at for at, name in enumerate(names)})
        .astype(float)
        .fillna(-1)
        .to_numpy(int)
    )
    keys = list(zip(map(str, names), shades, strict=True))
    keys += [("other" if len(names) < len(counts) else "none", _NO_VALUE)] * bool(
        (places < 0).any()
    )
    return Colours(
        np.vstack([shades, colors.to_rgba(_NO_VALUE)])[places], None, tuple(keys * bool(is_listed))
    )


def number_texts(numbers: Sequence[float]) -> list[str]:
    """Return each number in few digits, but enough to tell them all apart."""
    for more in range(15):
        texts = [f"{n:,.{more}f}" if abs(n) >= 100 else f"{n:.{3 + more}g}" for n in numbers]
        if len(set(texts)) == len(set(numbers)):
            break
    return texts
