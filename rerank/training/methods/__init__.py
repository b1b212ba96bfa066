"""One file for each `--method`. They load on demand, since only some need torch."""

from importlib import import_module

from rerank.training.problem import Method


def method_named(name: str) -> Method:
    return import_module(f"{__name__}.{name.replace('-', '_')}").METHOD
