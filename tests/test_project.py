"""The docs' examples run, and imports point one way."""

import ast
import re
import runpy
import shlex
import shutil

import pytest

from helpers import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
LAYERS = [
    "errors",
    "migrations",
    "settings",
    "runtime",
    "data",
    "formats",
    "answers",
    "metrics",
    "features",
    "compose",
    "storage",
    "losses",
    "scorers",
    "evaluation",
    "training",
    "tuning",
    "api",
    "server",
    "cli",
    "__main__",
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_links_resolve(page, cli, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "configs", tmp_path / "configs")
    monkeypatch.chdir(tmp_path)
    text = page.read_text()
    for language, code in re.findall(r"```(python|console)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(code, {})
        for command in re.findall(r"^\$ rerank (.*)", code.replace("\\\n", ""), re.MULTILINE):
            cli(*shlex.split(command))
    for link in re.findall(r"\]\((?!http|#)([^)#]+)", text):
        assert (page.parent / link).exists()


def test_the_page_of_options_is_current():
    page = runpy.run_path(str(ROOT / "scripts/options_page.py"))["page"]()
    assert (ROOT / "docs/options.md").read_text() == page, "run scripts/options_page.py"


def test_imports_point_one_way():
    for path in set((ROOT / "rerank").rglob("*.py")) - {ROOT / "rerank/__init__.py"}:
        part = path.relative_to(ROOT / "rerank").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("rerank."):
                imported = node.module.split(".")[1]
                assert LAYERS.index(imported) <= LAYERS.index(part), f"{path}: {node.module}"
                assert part != "losses" or imported == "losses"
