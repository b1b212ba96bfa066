"""Reranked lists as their best texts, n-best lines or JSON lines."""

import msgspec
import numpy as np

from rerank.errors import RerankError
from rerank.lists import Lists
from rerank.ragged import descending, positions
from rerank.texts import NEWLINE, Texts, paste


def best_lines(lists: Lists, best: np.ndarray) -> np.ndarray:
    """The bytes of a line for each id from the first to the last, empty where there is no list."""
    text = lists.text.take(best)
    gaps = np.diff(lists.ids) - 1
    return np.insert(text.data, np.repeat(text.offsets[1:-1], gaps), NEWLINE)


def nbest_lines(lists: Lists, scores: np.ndarray, top: int | None) -> Texts:
    """The lines as they were read, best first, with the model's score as the total."""
    if not lists.verbatim:
        raise RerankError("only lists read with verbatim=True can be written as n-best lines")
    rows, _ = _ranking(lists, scores, top)
    before, after = (column.take(rows) for column in lists.verbatim)
    return paste(before, _json(scores[rows].tolist()), after)


def json_lines(lists: Lists, scores: np.ndarray, top: int | None) -> Texts:
    rows, ranks = _ranking(lists, scores, top)
    fields = {
        "id": lists.row_ids[rows].tolist(),
        "rank": (ranks + 1).tolist(),
        "decoder_rank": (positions(lists.offsets)[rows] + 1).tolist(),
        "score": scores[rows].tolist(),
        "text": lists.text.take(rows).strings(),
    }
    pieces: list[Texts | str] = []
    for key, values in fields.items():
        pieces += [f'{", " if pieces else "{"}"{key}": ', _json(values)]
    return paste(*pieces, "}")


def _ranking(lists: Lists, scores: np.ndarray, top: int | None) -> tuple[np.ndarray, np.ndarray]:
    """The rows to write, and their new ranks from 0."""
    ranks = positions(lists.offsets)
    kept = ranks < (top or lists.rows)
    return descending(scores, lists.offsets)[kept], ranks[kept]


def _json(values: list) -> Texts:
    return Texts.from_lines(msgspec.json.Encoder().encode_lines(values))
