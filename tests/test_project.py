"""Imports point one way."""

import ast

from helpers import ROOT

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


def test_imports_point_one_way():
    for path in set((ROOT / "rerank").rglob("*.py")) - {ROOT / "rerank/__init__.py"}:
        part = path.relative_to(ROOT / "rerank").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("rerank."):
                imported = node.module.split(".")[1]
                assert LAYERS.index(imported) <= LAYERS.index(part), f"{path}: {node.module}"
                assert part != "losses" or imported == "losses"
