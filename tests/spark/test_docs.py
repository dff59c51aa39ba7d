"""The manual's examples. Each page goes on from the README's."""

import re
import shlex
from pathlib import Path

import pytest

import sparkgeo as sg
from sparkgeo.cli import main

ROOT = Path(__file__).parents[2]
PAGES = sorted((ROOT / "docs").glob("*.md"))


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.slow
def test_the_python_examples_run(city):
    names = {}
    for page in [ROOT / "README.md", *PAGES]:
        for block in blocks(page, "python"):
            exec(compile(block, page.name, "exec"), names)
    for name in sg.__all__:
        for example in re.findall(r">>> (.*)", getattr(sg, name).__doc__):
            exec(example, dict(names))
    assert sum(row["count"] for row in names["totals"].collect()) == city.on_land.sum()


def test_the_commands_run(city, monkeypatch):
    [[_, folder], *commands] = (
        shlex.split(line, comments=True)
        for line in blocks(ROOT / "docs/cli.md", "sh")[0].splitlines()
    )
    monkeypatch.chdir(folder)
    assert [main(command[1:]) for command in commands] == [0] * 5


@pytest.mark.parametrize("page", [ROOT / "README.md", *PAGES], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, heading in re.findall(r"\]\(([\w./-]+)#?([\w-]*)\)", page.read_text()):
        assert (page.parent / path).exists()
        if heading:
            assert f"# {heading.replace('-', ' ')}\n" in (page.parent / path).read_text().lower()
