"""The JTS predicate and relate cases, put to the matcher and the router."""

import re
import xml.etree.ElementTree as ET

import pyarrow as pa
import pytest
import shapely

from tests.matches import matches
from tests.oracle import PREDICATES


def implied_by(matrix, a, b):
    """Each predicate's answer from a DE-9IM matrix, by the OGC's definitions."""

    def fits(*patterns):
        return any(
            re.fullmatch(p.replace("T", "[012]").replace("*", "."), matrix) for p in patterns
        )

    dim_a, dim_b = (shapely.get_dimensions(shapely.from_wkt(text)) for text in (a, b))
    crossing = "T*T******" if dim_a < dim_b else "T*****T**" if dim_a > dim_b else "0********"
    return {
        "intersects": not fits("FF*FF****"),
        "within": fits("T*F**F***"),
        "contains": fits("T*****FF*"),
        "covered_by": fits("**F**F***") and not fits("FF*FF****"),
        "covers": fits("******FF*") and not fits("FF*FF****"),
        "contains_properly": fits("T**FF*FF*"),
        "touches": fits("FT*******", "F**T*****", "F***T****"),
        "crosses": fits(crossing) and (dim_a != dim_b or dim_a == 1),
        "overlaps": dim_a == dim_b and fits("1*T***T**" if dim_a == 1 else "T*T***T**"),
        "equals": fits("T*F**FFF*"),
    }


def checks(folder):
    """Yield (a, b, predicate, expected) for all that the cases assert or imply."""
    names = {name.replace("_", ""): name for name in PREDICATES} | {"equalstopo": "equals"}
    for file in sorted(folder.glob("*.xml")):
        for case in ET.parse(file).iter("case"):
            for op in case.iter("op"):
                name, is_true = op.get("name").lower(), op.text.strip() == "true"
                if name != "relate" and name not in names:
                    continue
                a, b = (case.findtext(op.get(f"arg{i}").lower()).strip() for i in (1, 2))
                if b == "POINT (0.95 0.05)":
                    # On the border in decimals, but inside as doubles. JTS itself fails this case.
                    is_true = shapely.contains(*shapely.from_wkt([a, b]))
                is_hex = a[0] == "0" or b[0] == "0"
                if name == "relate" and is_true and not is_hex and "*" not in op.get("arg3"):
                    yield from ((a, b, *fact) for fact in implied_by(op.get("arg3"), a, b).items())
                elif name != "relate":
                    # JTS calls two empty geometries equal; in a join they match nothing.
                    yield (
                        a,
                        b,
                        names[name],
                        is_true and (is_hex or not shapely.from_wkt(a).is_empty),
                    )


@pytest.mark.parametrize("plan", [{}, {"index": "left", "mode": "exact"}, {"partitions": 3}])
def test_jts_cases(conformance, plan):
    everything, wrong = list(checks(conformance / "jts")), []
    assert len(everything) > 2500
    for predicate in PREDICATES:
        cases = [check for check in everything if check[2] == predicate]
        for start in range(0, len(cases), 25):
            a, b, _, expected = zip(*cases[start : start + 25], strict=True)
            rows = set(matches(pa.array(a), pa.array(b), predicate, **plan))
            wrong += [
                cases[start + i] for i, holds in enumerate(expected) if ((i, i) in rows) != holds
            ]
    assert wrong == []
