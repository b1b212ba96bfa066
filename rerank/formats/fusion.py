"""Several retrievers' results as one list for each query, wherever they come from.

Each run gives `NAME`, its score from 0 to 1 within the query, and `NAME:rank`, which is
1 / (60 + rank) scaled to 1 at the top. A document that a run lacks has 0 in both.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rerank.data import Inputs, Lists, Sparse, Texts, group_ids, label_spans
from rerank.errors import RerankError, listed
from rerank.runtime.hashing import number_keys
from rerank.runtime.kernels import helper, kernel

RANK = ":rank"
_RRF_K = 60  # Cormack, Clarke and Büttcher 2009
_SENTINEL, _APART = 999, 100  # A sentinel is this large, and that many times any real score.
_ODD = 0x2545F4914F6CDD1D


class Hits(NamedTuple):
    """Each time that a run found a document."""

    rows: np.ndarray  # Which document of which query
    runs: np.ndarray
    scores: np.ndarray

    def first_repeat(self) -> int | None:
        """A hit whose run has found its row before."""
        numbers, firsts = number_keys(self.runs.astype(np.int64) << 32 | self.rows)
        if len(firsts) == len(numbers):
            return None
        return int(np.flatnonzero(firsts[numbers] != np.arange(len(numbers)))[0])


def distinct_rows(ids: np.ndarray, documents: Texts) -> tuple[np.ndarray, np.ndarray]:
    """A number for each pair of a query and a document, and where each pair first comes."""
    return number_keys(documents.hashes() + ids * _ODD)


def run_name(given: object) -> str:
    """Fit to be a feature's."""
    return "_".join(str(given).split())


def with_runs(given: Sequence[str], expected: Sequence[str]) -> list[str]:
    """A model's run that is not given has found nothing."""
    if expected and (unknown := [name for name in given if name not in expected]):
        raise RerankError(f"the model fuses {listed(expected, 30)}; not {listed(unknown)}")
    return [*given, *(name for name in expected if name not in given)]


def in_order_of(runs: Sequence[str], lists: Lists) -> Lists:
    """Ties go to the first run. With a model's `runs`, that is its first, however they came."""
    given = list(lists.inputs.systems)
    if given == list(runs) or set(given) != set(runs) or "system" in lists.extras:
        return lists
    spans = label_spans(lists.layout)
    tops = lists.dense[:, [spans[name + RANK].start for name in reversed(runs)]]
    rows = np.lexsort((*-tops.T, lists.row_ids))
    extras = {"place": np.arange(lists.rows), **lists.extras}
    return replace(lists, inputs=replace(lists.inputs, systems=list(runs)), extras=extras).take(
        rows
    )


class Standings(NamedTuple):
    layout: dict[str, int]
    dense: np.ndarray  # [rows, 2 · runs]
    places: np.ndarray  # [rows]: they rise with the first run to find a row, then with its rank

    @classmethod
    def of(cls, ids: np.ndarray, documents: Texts, hits: Hits, runs: Sequence[str]) -> "Standings":
        """`ids` and `documents` have one for each row. Ranks are those of trec_eval: by scores in
        single precision, and then by falling names."""
        layout = {name + part: 1 for name in runs for part in ("", RANK)}
        if len(layout) < 2 * len(runs):
            raise RerankError(f"each run needs a name of its own: {listed(runs)}")
        groups = hits.runs * (ids.max() + 1) + ids[hits.rows]
        single = hits.scores.clip(-1e38, 1e38).astype(np.float32)
        order = np.lexsort((-single, groups))
        is_tie = (groups[order[1:]] == groups[order[:-1]]) & (
            single[order[1:]] == single[order[:-1]]
        )
        if is_tie.any():
            tied = np.flatnonzero(np.append(is_tie, False) | np.append(False, is_tie))
            own = order[tied]
            names = np.array(documents.take(hits.rows[own]).strings())
            order[tied] = own[np.lexsort((names, single[own], -groups[own]))[::-1]]
        dense = np.zeros((len(ids), len(layout)))
        places = np.full(len(ids), len(runs) * len(order))
        rows, numbers = (x[order].astype(np.int64) for x in (hits.rows, hits.runs))
        _fill(rows, numbers, hits.scores[order], group_ids(groups[order])[1], dense, places)
        return cls(layout, dense, places)


def lists_of(
    ids: np.ndarray, documents: Texts, hits: Hits, runs: Sequence[str], inputs: Inputs
) -> Lists:
    """From rows in the order given, to lists in the first run's order. Without the names of `runs`
    there is just one, whose scores stay as they are."""
    layout, dense, ranks = Standings.of(ids, documents, hits, runs or ["score"])
    if not runs:
        layout, dense = {"score": 1}, hits.scores[:, None]
    rows = np.lexsort((ranks, ids))
    return Lists(
        *group_ids(ids[rows]),
        documents.take(rows),
        layout,
        dense[rows],
        Sparse.empty(len(rows)),
        inputs=replace(inputs, systems=list(runs), has_text=False),
        extras={"rank": ranks[rows], "place": rows},
    )


@kernel
def _fill(
    rows: np.ndarray,
    runs: np.ndarray,
    scores: np.ndarray,
    offsets: np.ndarray,
    dense: np.ndarray,
    places: np.ndarray,
) -> None:
    """Between `offsets` are one run's hits for one query, from the top down."""
    for group in range(len(offsets) - 1):
        start, stop = offsets[group], offsets[group + 1]
        low, high = _real_range(scores, start, stop)
        for hit in range(start, stop):
            row, run, rank = rows[hit], runs[hit], hit - start + 1
            score = min(max(scores[hit], low), high)
            dense[row, 2 * run] = (score - low) / (high - low) if high > low else 1.0
            dense[row, 2 * run + 1] = (_RRF_K + 1) / (_RRF_K + rank)
            places[row] = min(places[row], run * len(rows) + rank)


@helper
def _real_range(scores: np.ndarray, start: int, stop: int) -> tuple[float, float]:
    """The lowest and the highest. A sentinel such as −1e10 is neither."""
    largest = others = 0.0
    for hit in range(start, stop):
        size = abs(scores[hit])
        if size != largest:
            largest, others = max(largest, size), max(others, min(largest, size))
    has_sentinel = largest >= _SENTINEL and largest > _APART * others and others > 0
    low, high = _range_below(scores, start, stop, largest if has_sentinel else np.inf)
    return (low, high) if low < high else _range_below(scores, start, stop, np.inf)


@helper
def _range_below(scores: np.ndarray, start: int, stop: int, size: float) -> tuple[float, float]:
    low, high = np.inf, -np.inf
    for hit in range(start, stop):
        if abs(scores[hit]) < size:
            low, high = min(low, scores[hit]), max(high, scores[hit])
    return low, high
