"""What `apply` can write."""

import numpy as np

from rerank.errors import RerankError
from rerank.lists import Lists
from rerank.ragged import argmax, descending, owners, positions
from rerank.texts import NEWLINE, Texts, json_values, numerals, paste


def best_lines(lists: Lists, best: np.ndarray) -> np.ndarray:
    """The bytes of a line for each id from the first to the last, empty where there is no list."""
    text = lists.text.take(best)
    gaps = np.diff(lists.ids) - 1
    return np.insert(text.data, np.repeat(text.offsets[1:-1], gaps), NEWLINE)


def nbest_lines(lists: Lists, scores: np.ndarray, top: int | None) -> Texts:
    """The lines as they were read, best first, with the model's score as the total."""
    if not lists.verbatim:
        raise RerankError(
            "only lists from files with a ||| total can be written as n-best lines; try jsonl"
        )
    rows, _ = _ranking(lists, scores, top)
    before, after = (column.take(rows) for column in lists.verbatim[::2])
    return paste(before, numerals(scores[rows]), after)


def json_lines(lists: Lists, scores: np.ndarray, top: int | None) -> Texts:
    rows, ranks = _ranking(lists, scores, top)
    keys, ids = lists.inputs.keys, lists.row_ids[rows]
    fields = {
        "id": (ids if keys is None else np.array(keys, object)[ids]).tolist(),
        "rank": (ranks + 1).tolist(),
        "decoder_rank": (positions(lists.offsets)[rows] + 1).tolist(),
        "score": scores[rows].tolist(),
        "text": lists.text.take(rows).strings(),
    }
    pieces: list[Texts | str] = []
    for key, values in fields.items():
        pieces += [f'{", " if pieces else "{"}"{key}": ', json_values(values)]
    return paste(*pieces, "}")


def _ranking(lists: Lists, scores: np.ndarray, top: int | None) -> tuple[np.ndarray, np.ndarray]:
    """The rows to write, and their new ranks from 0."""
    ranks = positions(lists.offsets)
    kept = ranks < (top or lists.rows)
    return descending(scores, lists.offsets)[kept], ranks[kept]


def keyed_lines(lists: Lists, scores: np.ndarray, top: int | None) -> Texts:
    return paste(lists.keys(), " ", lists.text.take(argmax(scores, lists.offsets)))


def score_lines(lists: Lists, scores: np.ndarray, top: int | None) -> Texts:
    """Every row's score, in the order of the input."""
    return numerals(
        scores[np.argsort(lists.extras["place"])] if "place" in lists.extras else scores
    )


def trec_lines(lists: Lists, scores: np.ndarray, top: int | None) -> Texts:
    """A run whose documents are the rows' texts."""
    if (lists.text.data <= ord(" ")).sum() > lists.rows or np.diff(lists.text.offsets).min() == 1:
        raise RerankError(
            "a TREC run needs each row's text to be a document's name, without spaces"
        )
    rows, ranks = _ranking(lists, scores, top)
    queries, documents = lists.keys().take(owners(lists.offsets)[rows]), lists.text.take(rows)
    return paste(
        queries, " Q0 ", documents, " ", numerals(ranks + 1), " ", numerals(scores[rows]), " rerank"
    )


WRITERS = {
    "nbest": nbest_lines,
    "jsonl": json_lines,
    "keyed": keyed_lines,
    "scores": score_lines,
    "trec": trec_lines,
}
