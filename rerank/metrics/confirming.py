"""The part of the check that needs a metric: rows are judged, and no feature is the answer."""

import logging
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from rerank.data import Dataset, Lists, label_spans, owners
from rerank.errors import Misread, RerankError, listed, option, quoted
from rerank.formats.check import require_distinct_documents

log = logging.getLogger("rerank")

_FEWEST_LISTS = 10  # In fewer, every row may just be wrong.
_NEARLY_ALL = 0.95  # Of lists. A grader may differ from the metric on a few.
_BY_CHANCE = 1e-6


def require_references(lists: Lists) -> None:
    """Of those that came with the lists."""
    targets = lists.inputs.targets
    lacking = [
        n for n, id_ in enumerate(lists.ids.tolist()) if id_ >= len(targets) or not targets[id_]
    ]
    if lacking:
        keys = listed(map(quoted, lists.keys().take(np.array(lacking)).strings()), 3)
        advice = f"leave such inputs out, or give {option('references')}"
        raise RerankError(f"there is no reference for the input {keys}; {advice}")


def require_judged(lists: Lists, has_own_references: bool) -> None:
    """A score of 0 for every row shows that the wrong things were compared."""
    reading = lists.inputs.reading
    for _, metric, first in lists.metric.terms():
        if getattr(metric, "qrels", None) and hasattr(metric, "judgements"):
            require_distinct_documents(lists, always=True)
            _require_known_document(lists, metric.judgements)
        elif metric.name == "accuracy" and reading and len(lists) >= _FEWEST_LISTS:
            roles = {"text", "candidates", *(["reference"] if has_own_references else [])}
            keys = {role: reading.roles[role][0] for role in sorted(roles & reading.guessed)}
            guesses = [f"{role}={key}" for role, key in keys.items() if key != role]
            if guesses and not lists.statistics[:, first].any():
                advice = f"name the right keys, or these, with {option('columns')}"
                cause = f"by {' '.join(guesses)}, no row matches its reference"
                raise Misread(f"{reading.name}: {cause}; {advice}", is_final=True)


def _require_known_document(lists: Lists, qrels: object) -> None:
    queries, documents = lists.keys().take(owners(lists.offsets)), lists.documents()
    if not qrels.judges_any(queries, documents):  # type: ignore[attr-defined]
        ours, theirs = quoted(documents[0]), quoted(qrels.documents.text[0])  # type: ignore[attr-defined]
        cause = (
            f"no row is judged: the lists have documents like {ours}, and the qrels like {theirs}"
        )
        if lists.inputs.reading and lists.inputs.reading.plan:
            cause += f"; {option('columns', 'document=KEY')} names them"
        raise Misread(cause, is_final=True)


def without_leaks(lists: Lists, weighed: Collection[str] = ()) -> Lists:
    """Judged lists, without the features that were only found, and that are the answer itself.

    Those that a model has `weighed` stay.
    """
    reading = lists.inputs.reading
    if not (reading and "features" in reading.guessed and reading.features):
        return lists
    dataset, spans = Dataset.of(lists), label_spans(lists.layout)
    worth = dataset.gains(dataset.whole)
    labels = [label for label in reading.features if label in spans and label not in weighed]
    columns = {label: lists.dense[:, spans[label].start] for label in labels}
    mixed = _Mixed(worth, lists.offsets)
    leaks = [label for label, own in columns.items() if mixed.is_leak(own) or mixed.is_leak(-own)]
    if not leaks:
        return lists
    cause = "alone it reaches the oracle, so it gives the answer away"
    for label in leaks:
        advice = f"{option('columns', 'features=A,B')} chooses the features"
        log.warning("%s: %s is left out: %s; %s", reading.name, label, cause, advice)
    kept = [label for label in reading.features if label not in leaks]
    reading = replace(reading, features=kept, left=reading.left | dict.fromkeys(leaks, cause))
    return replace(lists.without(leaks), inputs=replace(lists.inputs, reading=reading))


class _Mixed:
    """The lists whose rows differ in worth."""

    def __init__(self, worth: np.ndarray, offsets: np.ndarray) -> None:
        self.worth, self.starts, self.sizes = worth, offsets[:-1], np.diff(offsets)
        self.owners, self.is_best = owners(offsets), self._is_top(worth)
        self.shares = self._count(self.is_best) / self.sizes
        self.is_mixed = self.shares < 1

    def is_leak(self, values: np.ndarray) -> bool:
        """Whether it picks a best row nearly always, as no chance explains, and is a verdict.

        A good reward may pick as well. But its best rows all have different fractions, as do its
        worst, and it does not put rows of several levels of worth in their exact order.
        """
        is_top = self._is_top(values)
        hits = self.is_mixed & (self._count(is_top & ~self.is_best) == 0)
        chance = (self._count(is_top)[hits] * np.log(self.shares[hits])).sum()
        if hits.sum() < int(_NEARLY_ALL * self.is_mixed.sum()) or chance > np.log(_BY_CHANCE):
            return False
        for end in (np.maximum, np.minimum):
            if 2 * len(np.unique(end.reduceat(values, self.starts)[hits])) <= hits.sum():
                return True
        order = np.lexsort((-self.worth, values, self.owners))
        steps = np.diff(self.worth[order], prepend=0)
        steps[self.starts] = 0
        is_graded, is_exact = self._count(steps != 0) > 1, self._count(steps < 0) == 0
        return bool(
            (is_exact & is_graded).sum() > self.is_mixed.sum() / 2
            and is_exact[self.is_mixed].mean() >= _NEARLY_ALL
        )

    def _is_top(self, values: np.ndarray) -> np.ndarray:
        return values == np.maximum.reduceat(values, self.starts).repeat(self.sizes)

    def _count(self, flags: np.ndarray) -> np.ndarray:
        return np.add.reduceat(flags, self.starts, dtype=np.int64)
