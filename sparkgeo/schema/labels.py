"""What sparkgeo keeps in a column's metadata."""

import json
from collections.abc import Mapping
from typing import Any


def label_in(metadata: Mapping[str, Any], key: str) -> dict[str, Any]:
    """Where `deltalake` has rewritten a table's schema, each label has become JSON text."""
    label = metadata.get(key, {})
    return dict(json.loads(label) if isinstance(label, str) else label)
