"""The order that rows came in: whether it is a decoder's, and which weights would give it."""

from dataclasses import replace

import numpy as np

from rerank.metrics.judged import Judged
from rerank.parts import Parts
from rerank.ragged import descending
from rerank.texts import Texts
from rerank.training.problem import Corpus, Problem
from rerank.training.scaling import Scaling

_SAMPLE_ROWS = 10_000
_HEAD = 10  # In pooled lists, this many rows mostly come from the first file.
_MOST_COLUMNS = 200
_FEWEST_LISTS = 8
_NEARLY_ALL = 0.97


def has_order(parts: Parts[Judged]) -> bool:
    """False for SVMlight rows, and for rows that were sorted by their worth, either way."""
    one = parts.any()
    if totals_give_order(parts):
        return True
    if one.lists.absent_is_zero and not one.metric.needs_references:
        return False

    def counts(part: Judged) -> np.ndarray:
        starts = part.offsets[:-1]
        first = part.oracle[starts]
        best, worst = (end.reduceat(part.oracle, starts) for end in (np.maximum, np.minimum))
        return np.array([best > worst, first < best, first > worst]).sum(axis=1)

    differing, *exceptions = parts.summed(counts)
    return differing < _FEWEST_LISTS or min(exceptions) > 0.005 * differing


def shuffled(part: Judged) -> Judged:
    """In an order that depends on what the rows hold, and not on where they stood."""
    lists = part.lists
    # Texts may be line numbers, so statistics stand for them. Each list mixes in its own way.
    salt = part.lists.keys().hashes().repeat(lists.sizes) % 2**40
    values = np.column_stack([lists.dense, part.statistics.astype(np.float32), salt])
    contents = replace(lists, text=Texts.from_lines(b"\n" * lists.rows), dense=values)
    return part.take(descending(contents.row_hashes() >> 1, part.offsets))


def totals_give_order(parts: Parts[Judged]) -> bool:
    """Whether each list falls by the decoder's total, as pooled ones do not."""
    if not all(parts.gathered(lambda part: "total" in part.lists.extras)):
        return False
    steps = parts.sampled(lambda p, *at: _steps(p.lists.extras["total"], p, *at), _SAMPLE_ROWS)
    return _only_fall(steps).item()


def weights_of_order(problem: Corpus, scaling: Scaling) -> np.ndarray | None:
    """Scaled weights that explain the totals; or else one feature that the rows are sorted by."""
    dense = _by_totals(problem) if problem.width <= _MOST_COLUMNS else None
    if dense is not None:
        return np.append(dense, np.zeros(len(scaling.names)))
    steps = problem.parts.sampled(lambda p, *at: _steps(p.judged.lists.dense, p, *at), _SAMPLE_ROWS)
    signs = 1.0 * _only_fall(steps) - _only_fall(-steps)
    column = np.argmax(np.abs(signs) * np.count_nonzero(steps, axis=0)) if len(signs) else None
    if column is None or not signs[column]:
        return None
    return scaling.scaled(signs[column] * (np.arange(len(scaling.deviation)) == column))


def _steps(
    values: np.ndarray, part: Judged | Problem, rows: np.ndarray, lists: np.ndarray
) -> np.ndarray:
    """How each row's values differ from those of the row before it in its list."""
    rows = rows[rows > part.offsets[lists]]
    return values[rows] - values[rows - 1]


def _only_fall(steps: np.ndarray) -> np.ndarray:
    return (steps > 0).sum(axis=0) < 0.001 * (steps < 0).sum(axis=0)


def _by_totals(problem: Corpus) -> np.ndarray | None:
    def heads(part: Problem, rows: np.ndarray, lists: np.ndarray) -> np.ndarray:
        firsts = part.offsets[lists]
        rows = firsts + (rows - firsts) % _HEAD
        totals = part.judged.lists.extras.get("total", np.zeros(len(part.dense)))
        return np.column_stack([part.dense[rows], totals[rows] - totals[firsts]])

    sample = problem.parts.sampled(heads, _SAMPLE_ROWS)
    features, totals = sample[:, :-1], sample[:, -1]
    if not (totals < 0).any() or np.mean(totals <= 0) < _NEARLY_ALL:
        return None
    kept = totals <= 0
    for _ in range(4):  # Rows with a hidden penalty fit worst, and drop out.
        products = features[kept].T @ sample[kept]
        weights = np.linalg.lstsq(products[:, :-1], products[:, -1], rcond=1e-12)[0]
        errors = np.abs(features @ weights - totals)
        kept = errors <= np.quantile(errors, _NEARLY_ALL)
    is_exact = errors[kept].max() < 0.02 * np.median(-totals[totals < 0])
    return weights if is_exact else None
