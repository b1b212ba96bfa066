"""Examples of what composing changed."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from rerank.data import Lists, argmax
from rerank.evaluation.analysis import Words, differences, extremes
from rerank.evaluation.significance import sentence_gaps

if TYPE_CHECKING:
    from rerank.compose.composition import Composition


@dataclass(frozen=True)
class Example:
    key: str
    gap: float
    reference: str
    before: Words
    after: Words
    origins: list[str]  # Of each edit


def examples(lists: Lists, scores: np.ndarray, composition: "Composition") -> list[list[Example]]:
    """The inputs that gained most over their top rows, and those that lost most."""
    gaps = sentence_gaps(lists.metric, composition.statistics(lists), lists.list_statistics(scores))
    tops, keys, edits = argmax(scores, lists.offsets), lists.keys(), composition.edits(lists)

    def example(index: int) -> Example:
        reference = lists.inputs.references[0][lists.ids[index]]
        texts = differences(lists.text[tops[index]], composition.texts[index])
        return Example(keys[index], gaps[index], reference, *texts, [*map(_origin, edits[index])])

    return [list(map(example, indices)) for indices in extremes(gaps)]


def _origin(edit: dict[str, Any]) -> str:
    if edit["row"] is None:
        return "a rewrite"
    return edit.get("system") or f"row {edit['row']}"
