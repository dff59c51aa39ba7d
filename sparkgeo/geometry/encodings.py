"""Text and GeoArrow columns, turned into bare points or WKB."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from sparkgeo.arrays import Floats, Integers, Objects
from sparkgeo.errors import InputError
from sparkgeo.geometry.buffers import binary_array, binary_parts, floats, from_records, present
from sparkgeo.geometry.layer import Points, shapely_to_wkb
from sparkgeo.kernels.wkb import MAX_NESTING

# How many lists each GeoArrow layout wraps around a coordinate.
GEOARROW_DEPTHS = {
    "point": 0,
    "linestring": 1,
    "polygon": 2,
    "multipolygon": 3,
    "multipoint": 1,
    "multilinestring": 2,
}
_WKB_TYPES = ("point", "linestring", "polygon")

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"
_TEXT_POINTS = (
    rf"(?i)^POINT ?\((?P<x>{_NUMBER}) (?P<y>{_NUMBER})\)$",
    rf'^\{{"type": ?"Point", ?"coordinates": ?\[(?P<x>{_NUMBER}), ?(?P<y>{_NUMBER})\]\}}$',
)
EWKT_SRID = r"(?i)^\s*SRID=(?P<srid>\d{1,9});"
_HEX = r"^(?:\\x)?0[01](?:[0-9a-fA-F]{2})*$"


class UnparsedError(InputError):
    """Text is no geometry."""


def normalise(column: pa.Array, layout: str | None, label: str, lenient: bool) -> Points | pa.Array:
    """Return points or unchecked WKB. Text that does not parse is null if `lenient`."""
    if pa.types.is_binary(column.type) or pa.types.is_large_binary(column.type):
        return column.cast(pa.binary())
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        return _from_text(pc.ascii_trim_whitespace(column), label, lenient)
    if layout in (None, "point") and _is_coordinate(column.type):
        return Points(*list(_ordinates(column).values())[:2])
    return geoarrow_to_wkb(column, layout, label)


def _from_text(text: pa.Array, label: str, lenient: bool) -> Points | pa.Array:
    text = pc.if_else(pc.equal(text, ""), None, text)
    if not text.null_count:
        for pattern in _TEXT_POINTS:
            if not pc.extract_regex(text[:1], pattern).null_count:
                if not (found := pc.extract_regex(text, pattern)).null_count:
                    return Points(*(floats(found.field(axis)) for axis in "xy"))
    is_hex = pc.match_substring_regex(text, _HEX).fill_null(False)
    digits = pc.ascii_ltrim(pc.if_else(is_hex, text, ""), "\\x")
    offsets, data = binary_parts(digits)
    from_hex = binary_array(offsets // 2, bytes.fromhex(data[: offsets[-1]].tobytes().decode()))
    return pc.if_else(is_hex, from_hex, _parse(pc.if_else(is_hex, None, text), label, lenient))


def _parse(text: pa.Array, label: str, lenient: bool) -> pa.Array:
    text = pc.replace_substring_regex(text, EWKT_SRID, "")
    values: Objects = text.to_numpy(zero_copy_only=False)
    is_json = pc.starts_with(text, "{").fill_null(False).to_numpy(zero_copy_only=False)
    # GEOS parses recursively, and would overflow its stack.
    readable = present(text) & (_bracket_depths(text) <= 2 * MAX_NESTING + 8)
    curved = pc.match_substring_regex(text, "(?i)curve|circular|surface").fill_null(False)
    readable &= is_json | ~curved.to_numpy(zero_copy_only=False)
    shapes = np.full(len(values), None, object)
    shapes[readable & is_json] = shapely.from_geojson(
        values[readable & is_json], on_invalid="ignore"
    )
    with np.errstate(all="ignore"):
        shapes[readable & ~is_json] = shapely.from_wkt(
            values[readable & ~is_json], on_invalid="fix"
        )
    failed = present(text) & shapely.is_missing(shapes)
    if failed.any() and not lenient:
        raise UnparsedError(
            f"{label} holds {values[failed][0][:60]!r}, which is not WKT, GeoJSON or hex WKB, or "
            f"is curved, or nested over {MAX_NESTING} deep. Fix the value, or filter out its row."
        )
    return shapely_to_wkb(shapes)


def _bracket_depths(text: pa.Array) -> Integers:
    brackets = pc.replace_substring_regex(text, r'"(?:[^"\\]|\\.)*"|[^"()\[\]{}]+|"', "")
    offsets, codes = binary_parts(brackets.fill_null(""))
    depth = np.cumsum(np.where(np.isin(codes[: offsets[-1]], list(b"([{")), 1, -1))
    depth = np.concatenate([[0], depth])
    deepest: Integers = np.maximum.reduceat(np.append(depth[1:], 0), offsets[:-1])
    return np.where(np.diff(offsets) > 0, deepest - depth[offsets[:-1]], 0)


def _is_coordinate(kind: pa.DataType) -> bool:
    return bool(pa.types.is_struct(kind) or pa.types.is_floating(kind.value_type))


def _ordinates(coordinates: pa.Array) -> dict[str, Floats]:
    """Return x, y, then z and m if present, of separated or interleaved coordinates."""
    if pa.types.is_struct(coordinates.type):
        axes, last = [floats(axis) for axis in coordinates.flatten()], coordinates.type[-1].name
        only_m = last.lower() != "z"
    else:
        lengths = pc.list_value_length(coordinates).fill_null(0).to_numpy()
        values = np.append(floats(coordinates.flatten()), np.nan)
        starts = np.cumsum(lengths) - lengths
        dimensions = np.clip(lengths.max(initial=0), 2, 4)
        axes = [values[np.where(lengths > axis, starts + axis, -1)] for axis in range(dimensions)]
        only_m = coordinates.type.value_field.name == "xym"
    return dict(zip("xym" if only_m and len(axes) == 3 else "xyzm", axes, strict=False))


def geoarrow_to_wkb(column: pa.Array, layout: str | None, label: str) -> pa.Array:
    """Convert nested lists. With no layout, one level is a line and two are a polygon."""
    levels, inner = [], column
    while not _is_coordinate(inner.type):
        lengths = pc.list_value_length(inner).fill_null(0).to_numpy()
        levels.append(np.concatenate([[0], np.cumsum(lengths)]))
        inner = inner.flatten()
    axes, stated = _ordinates(inner), layout
    layout = layout or next(name for name, depth in GEOARROW_DEPTHS.items() if depth == len(levels))
    if GEOARROW_DEPTHS[layout] != len(levels):
        raise InputError(
            f"{label} is not a sound GeoArrow {layout}: it is {len(levels)} lists deep."
        )
    xyzm = np.column_stack(list(axes.values())).astype("<f8", copy=False)
    if layout.endswith("polygon"):
        starts, stops = levels[-1][:-1], levels[-1][1:]
        is_open = starts < stops
        first, last = xyzm[starts[is_open], :2], xyzm[stops[is_open] - 1, :2]
        is_open[starts < stops] = ((first != last) & ~np.isnan(first)).any(axis=1)
        if is_open.any() and not stated and layout == "polygon":
            raise InputError(
                f"{label} holds nested lists that are not closed rings. Say what they are "
                'with sg.with_geometry(..., layout="multilinestring") or layout="polygon".'
            )
        if is_open.any():
            xyzm = np.insert(xyzm, stops[is_open], xyzm[starts[is_open]], axis=0)
            levels[-1] = levels[-1] + np.append(0, np.cumsum(is_open))
    # From the inside out: each level is a count and its members, and a geometry has a header too.
    single = _WKB_TYPES.index(layout.removeprefix("multi")) + 1
    code = single + 1000 * ("z" in axes) + 2000 * ("m" in axes)
    wkb = from_records(xyzm.reshape(-1).view(f"V{8 * len(axes)}"))
    for depth, offsets in enumerate([None, *reversed(levels)]):
        if offsets is not None:
            members = pc.binary_join(pa.ListArray.from_arrays(offsets.astype(np.int32), wkb), b"")
            wkb = pc.binary_join_element_wise(
                from_records(np.diff(offsets).astype("<u4")), members, b""
            )
        if depth >= single - 1:
            header = b"\1" + (code + 3 * (depth == single)).to_bytes(4, "little")
            wkb = pc.binary_join_element_wise(header, wkb, b"")
    return pc.if_else(column.is_valid(), wkb, None)
