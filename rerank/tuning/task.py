"""What a tuning run works on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from rerank.lists import Lists, pool
from rerank.metrics import Metric, References
from rerank.metrics.judged import Judged
from rerank.metrics.mismatch import require_matching_references
from rerank.scorers.model import Model
from rerank.sentences import Sentences
from rerank.weights import Weights


@dataclass(frozen=True)
class Task:
    source: Sequence[str]
    labels: Sequence[str] | None
    references: References
    metric: Metric

    def __len__(self) -> int:
        return len(self.source)

    def decode(
        self, decode: Callable[[list[str], Weights], Lists], ids: np.ndarray, model: Model
    ) -> Lists:
        """Lists for these sentences, each under its domain's weights."""
        names = model.domains.names
        groups = model.domains.shares(self.inputs_for(model), ids).argmax(axis=1)
        parts = []
        for group in np.unique(groups).tolist():
            own = ids[groups == group]
            lists = decode(
                [self.source[i] for i in own.tolist()], model.of_domain(names[group]).weights
            )
            parts.append(replace(lists, ids=own[lists.ids]))
        return pool(parts)

    def inputs_for(self, model: Model) -> Sentences:
        """A domain that the model has not met yet takes its global weights."""
        return Sentences(self.source, self.labels).known_to(model.domains.names)

    def judge(self, lists: Lists) -> Judged:
        """The lists as a corpus of their own."""
        lists = replace(lists, inputs=Sentences(self.source, self.labels))
        return Judged.of(lists, self.references, self.metric).renumbered()

    def check_references(self, lists: Lists) -> None:
        lists = replace(lists, inputs=Sentences(self.source))
        require_matching_references(Judged.of(lists, self.references, self.metric))

    def first_best(self, lists: Lists) -> float:
        """The score of the decoder's own output, as people read it."""
        return self.metric.shown(
            self.judge(lists.take(lists.offsets[:-1])).score(np.zeros(len(lists)))
        )
