"""What `apply` can write."""

import numpy as np

from rerank.data import (
    NEWLINE,
    Lists,
    Texts,
    argmax,
    descending,
    json_objects,
    json_values,
    numerals,
    owners,
    paste,
    positions,
)
from rerank.errors import RerankError, option


def best_lines(lists: Lists, best: np.ndarray, keeps_breaks: bool) -> np.ndarray:
    """The bytes of a line for each id from the first to the last, empty where there is no list."""
    text = lists.text.take(best)
    data = text.hidden() if keeps_breaks else _on_one_line(text).data
    gaps = np.diff(lists.ids) - 1
    return np.insert(data, np.repeat(text.offsets[1:-1], gaps), NEWLINE)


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
    numbers = {"rank": ranks + 1, "decoder_rank": positions(lists.offsets)[rows] + 1}
    numbers["score"] = scores[rows]
    fields = {"id": lists.json_ids().take(rows)} | {key: numerals(n) for key, n in numbers.items()}
    return json_objects(fields | {"text": json_values(lists.text.take(rows).strings())})


def _ranking(lists: Lists, scores: np.ndarray, top: int | None) -> tuple[np.ndarray, np.ndarray]:
    """The rows to write, and their new ranks from 0."""
    ranks = positions(lists.offsets)
    kept = ranks < (top or lists.rows)
    return descending(scores, lists.offsets)[kept], ranks[kept]


def keyed_lines(lists: Lists, scores: np.ndarray, top: int | None) -> Texts:
    return paste(lists.keys(), " ", _on_one_line(lists.text.take(argmax(scores, lists.offsets))))


def score_lines(lists: Lists, scores: np.ndarray, top: int | None) -> Texts:
    """Every row's score, in the order of the input."""
    return numerals(lists.in_input_order(scores))


def trec_lines(lists: Lists, scores: np.ndarray, top: int | None) -> Texts:
    """A run whose documents are the rows' texts."""
    if (lists.text.data <= ord(" ")).sum() > lists.rows or np.diff(lists.text.offsets).min() == 1:
        raise RerankError(
            "a TREC run needs each row's text to be a document's name, without spaces"
        )
    rows, ranks = _ranking(lists, scores, top)
    queries, documents = lists.keys().take(owners(lists.offsets)[rows]), lists.text.take(rows)
    falling = numerals(_strictly_falling(scores[rows], ranks))
    return paste(queries, " Q0 ", documents, " ", numerals(ranks + 1), " ", falling, " rerank")


def _strictly_falling(scores: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """trec_eval ignores ranks, and sorts by scores in single precision. So a score that would tie
    goes just below the one before it."""
    bits = scores.clip(-1e38, 1e38).astype(np.float32).view(np.int32).astype(np.int64)
    levels = np.where(bits < 0, -(bits & 0x7FFFFFFF), bits)  # Neighbouring floats differ by 1.
    lift = ranks - (np.cumsum(ranks == 0) << 34)  # Each list starts below all the earlier ones.
    lowered = np.minimum.accumulate(levels + lift) - lift
    floats = np.copysign(np.abs(lowered).astype(np.int32).view(np.float32), lowered)
    return np.where((lowered == levels) & (np.abs(scores) < 1e38), scores, floats)


def _on_one_line(text: Texts) -> Texts:
    if text.has_line_breaks():
        raise RerankError(
            "a text has a line break, which one line cannot hold; use "
            f"{option('output', 'records')} or jsonl"
        )
    return text


WRITERS = {"nbest": nbest_lines, "jsonl": json_lines, "keyed": keyed_lines}
WRITERS |= {"scores": score_lines, "trec": trec_lines}
