import ast
import inspect
import re
from pathlib import Path

import pytest

import sparkgeo

LAYERS = [
    "kernels",
    "geometry",
    "batches",
    "grids",
    "matching",
    "rasters",
    "schema",
    "expr",
    "sql_text",
    "operators",
    "partition",
    "spark",
    "sources",
    "plan",
    "stages",
    "planner",
    "sinks",
    "api",
    "functions",
    "spatial_sql",
    "maps",
    "cli",
]


def imported_modules(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (f"{alias.name}." for alias in node.names)


def test_imports_run_one_way_and_lower_layers_know_only_spark_s_types():
    root, checked = Path(sparkgeo.__file__).parent, 0
    for position, layer in enumerate(LAYERS):
        forbidden = [f"sparkgeo.{name}." for name in LAYERS[position + 1 :]] + ["pandas."]
        for file in [*root.glob(f"{layer}/**/*.py"), *root.glob(f"{layer}.py")]:
            checked += 1
            names = list(imported_modules(file))
            assert [name for name in names if name.startswith(tuple(forbidden))] == [], file
            if position < LAYERS.index("spark"):
                assert all(".types" in name for name in names if name.startswith("pyspark")), file
    assert checked > 150


def test_only_one_package_looks_inside_a_dataframe():
    for file in Path(sparkgeo.__file__).parent.rglob("*.py"):
        private = re.findall(r"\._jdf|\._plan\b|df\.explain\(", file.read_text())
        assert not private or file.parent.name == "lineage", file


@pytest.mark.parametrize("name", [name for name in sparkgeo.__all__ if name != "InputError"])
def test_help_shows_every_option_and_an_example(name):
    function = getattr(sparkgeo, name)
    parameters = inspect.signature(function).parameters.values()
    assert all(each.annotation is not each.empty for each in parameters)
    assert all(each.kind != each.VAR_KEYWORD for each in parameters)
    assert f"sg.{name}(" in function.__doc__


def test_the_package_imports_without_the_jvm_s_bridge():
    """The Connect-only client has no Py4J, so only functions may import it."""
    for path in (Path(__file__).parents[1] / "sparkgeo").rglob("*.py"):
        assert not re.search(r"^(from|import) py4j", path.read_text(), re.MULTILINE), path
