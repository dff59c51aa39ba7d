"""Curved geometry types as the straight ones that everything else takes."""

import io
import warnings

import pyarrow as pa
import pyarrow.compute as pc

from sparkgeo.errors import InputError

_COLLECTION = 7


def straightened(wkb: pa.Array, label: str) -> pa.Array:
    """Take GDAL's ISO WKB. Arcs become short edges, as in GeoPandas; other vertices are kept."""
    headers = pc.binary_slice(wkb, 0, 5)
    curved = []
    for header in headers.unique().drop_null().to_pylist():
        code = int.from_bytes(header[1:], "little" if header[:1] == b"\1" else "big")
        kind, has_m = code % 1000, code // 1000 in (2, 3)
        if kind > _COLLECTION and has_m:
            raise InputError(
                f"{label} has curved geometry with M values, which would be lost. Convert it "
                "first, as with ogr2ogr -nlt CONVERT_TO_LINEAR."
            )
        if code < 2000 and kind >= _COLLECTION:
            curved.append(header)
    if not curved:
        return wkb
    import pyogrio

    # Only pyogrio's row reader straightens, so the shapes take a turn through a file in memory.
    chosen, file = pc.is_in(headers, pa.array(curved, headers.type)), io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        table = pa.table({"shape": wkb.filter(chosen)})
        pyogrio.write_arrow(
            table, file, "shapes", "GPKG", geometry_name="shape", geometry_type="Unknown"
        )
        straight = pyogrio.raw.read(file.getvalue())[2]
    return pc.replace_with_mask(wkb, chosen, pa.array(straight, wkb.type))
