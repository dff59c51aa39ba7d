"""A job's TOML file, whose keys are the command's flags."""

import argparse
import sys
from pathlib import Path
from string import Template
from typing import Any

from sparkgeo.errors import InputError, suggest

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_POSITIONAL = ("left", "right", "input", "shape")


def parse_params(given: list[str]) -> dict[str, Any]:
    if wrong := [item for item in given if "=" not in item]:
        raise InputError(f"--param takes NAME=VALUE, as in run_date=2024-05-01, not {wrong[0]!r}.")
    return dict(item.split("=", 1) for item in given)


def read_config(
    path: str, known: list[str], command: argparse.ArgumentParser, params: dict[str, Any]
) -> dict[str, Any]:
    """Return a file's options, checked by the same parser as the flags."""
    try:
        config = tomllib.loads(Path(path).read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read the config file {path}: {error}") from None
    tables = {name: config.pop(name, {}) for name in ("spark", "params")}
    if wrong := [name for name, table in tables.items() if not isinstance(table, dict)]:
        raise InputError(f"in {path}, {wrong[0]} must be a table, as in [{wrong[0]}].")
    options: dict[str, Any] = {
        "spark": _flattened(tables["spark"]),
        "params": tables["params"] | params,
    }
    known, flags = [name for name in known if name not in ("command", "config", "param")], []
    for written, value in config.items():
        key = written.replace("-", "_")
        key = "write_mode" if key == "mode" and key not in known else key
        if key not in known:
            raise InputError(f"{path} has the unknown key {key!r}. {suggest(key, known)}")
        items = value if isinstance(value, list) else [value]
        texts = [_filled(path, key, str(item), options["params"]) for item in items]
        flag = "--" + key.replace("_", "-")
        if key in _POSITIONAL:
            options[key] = ",".join(texts)
        elif isinstance(value, bool):
            # Clustering is the one switch that can be on unless it is turned off.
            flags += [flag] if value else ["--no-cluster"] * (key == "cluster")
        else:
            flags += [f"{flag}={text}" for text in (texts if key == "agg" else [",".join(texts)])]
    try:
        parsed = vars(command.parse_args(flags))
    except InputError as error:
        raise InputError(f"in {path}, {error}") from None
    return options | {name: value for name, value in parsed.items() if value is not None}


def _flattened(table: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """TOML reads spark.app.name, without quotes, as nested tables."""
    flat: dict[str, Any] = {}
    for name, value in table.items():
        flat |= (
            _flattened(value, f"{prefix}{name}.")
            if isinstance(value, dict)
            else {prefix + name: value}
        )
    return flat


def _filled(path: str, key: str, text: str, params: dict[str, Any]) -> str:
    if "${" not in text:
        return text
    if key in ("where", "condition"):
        raise InputError(
            f"in {path}, write a parameter in `{key}` as :name, which is bound as a value."
        )
    names = (found["braced"] or found["named"] for found in Template.pattern.finditer(text))
    if missing := [name for name in names if name and name not in params]:
        raise InputError(
            f"{path} needs the parameter {missing[0]}. Give --param {missing[0]}=VALUE."
        )
    return Template(text).safe_substitute(params)
