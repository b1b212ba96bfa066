"""Columns from the voices in a list: the systems, samples or search runs that proposed its rows."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cache

import numpy as np

from rerank.data import Lists, label_spans
from rerank.errors import RerankError, listed, option
from rerank.features.spec import FeatureSpec
from rerank.features.utilities import UTILITIES, Utility
from rerank.formats.trec import RANK
from rerank.metrics.judging import are_answers

log = logging.getLogger("rerank")


def voice_columns(
    lists: Lists, specs: Mapping[str, FeatureSpec], own: Mapping[str, Utility]
) -> dict[str, np.ndarray]:
    """By label. Each utility is computed once for all its voices; `own` are the user's."""
    _require_systems(lists, specs.values())
    columns, voices = {}, defaultdict[str, dict[str, np.ndarray]](dict)
    for label, spec in specs.items():
        if spec.kind == "mbr":
            voices[spec.utility][label] = _shares(lists, spec.options)
        elif spec.kind == "system":
            columns[label] = rows_of(lists, spec.argument)
        else:
            columns[label] = _fused(lists, RANK * (spec.kind == "rrf"))
    for name, shares in voices.items():
        if not (utility := own.get(name) or UTILITIES.get(name)):
            again = option("feature", f"mbr:python:FILE.py:{name.removeprefix('python:')}")
            raise RerankError(
                f"the model needs a utility of yours, and runs no code; name it, as in {again}"
            )
        sums = utility(lists, np.column_stack(list(shares.values())))
        columns |= dict(zip(shares, sums.T, strict=True))
    return {label: columns[label] for label in specs}


def has_systems(lists: Lists) -> bool:
    return len(lists.inputs.systems) > 1


def rule_for(lists: Lists) -> str:
    """The feature that ranks these judged lists without training."""
    if are_runs(lists):
        return "fusion"
    if lists.metric.needs_references:
        return "vote" if lists.metric.name == "accuracy" else "mbr"
    return "vote" if are_answers(lists[0].texts) else "mbr"


def are_runs(lists: Lists) -> bool:
    return bool(lists.inputs.systems) and "system" not in lists.extras


def rows_of(lists: Lists, system: str) -> np.ndarray:
    """1 for the rows that a system proposed, or that a run found."""
    if system not in lists.inputs.systems:
        return np.zeros(lists.rows)
    if are_runs(lists):
        return 1.0 * (column_of(lists, system + RANK) > 0)
    return 1.0 * (lists.extras["system"] == lists.inputs.systems.index(system))


def column_of(lists: Lists, name: str) -> np.ndarray:
    if name == "total" and name in lists.extras:
        return lists.extras[name]
    lists = lists.with_dense([name])
    if lists.layout.get(name) != 1:
        names = [label for label, width in lists.layout.items() if width == 1]
        raise RerankError(f"the lists have no score {name!r}, only {listed(names) or 'text'}")
    return lists.dense[:, label_spans(lists.layout)[name].start]


def _shares(lists: Lists, options: Mapping[str, str]) -> np.ndarray:
    """How much each row's voice counts. A list's shares sum to 1, before any `weight`."""
    shares = rows_of(lists, options["system"]) if "system" in options else np.ones(lists.rows)
    if "softmax" in options:
        scores = column_of(lists, options["softmax"]) / float(options.get("temperature", 1))
        scores = np.where(shares > 0, scores, scores.min())
        shares *= np.exp(
            scores - np.maximum.reduceat(scores, lists.offsets[:-1]).repeat(lists.sizes)
        )
    totals = np.add.reduceat(shares, lists.offsets[:-1]).repeat(lists.sizes)
    shares /= np.where(totals > 0, totals, 1)
    return shares * column_of(lists, options["weight"]) if "weight" in options else shares


def _fused(lists: Lists, suffix: str) -> np.ndarray:
    if not are_runs(lists):
        raise RerankError("fusion and rrf need two or more TREC runs")
    return np.mean([column_of(lists, run + suffix) for run in lists.inputs.systems], axis=0)


def _require_systems(lists: Lists, specs: Iterable[FeatureSpec]) -> None:
    """One system may fail to answer, but if none is there, their names must differ."""
    wanted = {r.argument if r.kind == "system" else r.options.get("system") for r in specs}
    if missing := sorted(filter(None, wanted - set(lists.inputs.systems))):
        if wanted.isdisjoint(lists.inputs.systems):
            given = listed(lists.inputs.systems) or "none"
            raise RerankError(
                f"the features need the systems {listed(missing)}; the lists name {given}"
            )
        _warn_once(f"some lists have no rows from {listed(missing)}, whose voice then counts 0")


@cache
def _warn_once(message: str) -> None:
    log.warning("%s", message)
