"""Runs each page's Python examples, in order, in one module and an empty folder."""

import ast
import asyncio
import inspect
import re
import sys
from pathlib import Path
from types import ModuleType

import pytest

import flowc

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
EXAMPLE = re.compile(r"^(<!-- not run: .+ -->\n)?```python\n((?s:.*?))^```", re.MULTILINE)


def examples(page):
    text = page.read_text(encoding="utf-8")
    for found in EXAMPLE.finditer(text):
        if not found[1]:
            yield "\n" * text.count("\n", 0, found.start(2)) + found[2]


def name(page):
    return page.relative_to(ROOT).as_posix()


@pytest.mark.parametrize("page", [page for page in PAGES if any(examples(page))], ids=name)
def test_examples_run(page, tmp_path, monkeypatch):
    module = ModuleType(f"doc_{page.stem.replace('-', '_')}")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    monkeypatch.chdir(tmp_path)
    with asyncio.Runner() as loop:
        for source in examples(page):
            code = compile(source, page, "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
            if inspect.iscoroutine(work := eval(code, vars(module))):
                loop.run(work)


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"))
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_reference_has_every_public_name():
    reference = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert [name for name in flowc.__all__ if not re.search(rf"`@?{name}\b", reference)] == []
    assert all(getattr(flowc, name) for name in flowc.__all__)
