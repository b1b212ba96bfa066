"""Records as `apply` reads them; and for each input its pick, and its candidates in order."""

import json
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import numpy as np

from rerank.api.ranking import Ranking
from rerank.data import Lists, concatenate, descending, offsets_of, positions
from rerank.errors import RerankError, at_line
from rerank.formats.limits import parse_json
from rerank.formats.ranked import Scored
from rerank.server.served import Served

_NAME = "the request"


class Records:
    def __init__(self, served: Served) -> None:
        self.served = served

    def read(self, body: bytes) -> Lists:
        lists = self.served.ranker.read(_records_in(body))
        letters = list(map(len, lists.source().strings())) if lists.inputs.source else 0
        self.served.require_room(lists.rows, int((lists.sizes * letters).sum()))
        return lists

    def answers(self, requests: Sequence[Lists]) -> list[bytes]:
        """Requests that are alike are scored in one call, to share a pretrained model's pass."""
        groups, answers = defaultdict[Hashable, list[int]](list), dict[int, bytes]()
        # Composing weighs each voter over all the lists that it sees.
        joins = self.served.is_pretrained and not self.served.composes
        for number, lists in enumerate(requests):
            groups[_kind_of(lists) if joins else number].append(number)
        for numbers in groups.values():
            scored = self._scored([requests[number] for number in numbers])
            answers |= dict(zip(numbers, map(_response, scored), strict=True))
        return [answers[number] for number in range(len(requests))]

    def _scored(self, parts: Sequence[Lists]) -> list[Scored]:
        if len(parts) == 1:
            return [self.served.ranker.scored(parts[0], detailed=True)]
        whole = self.served.ranker.scored(_joined(parts), detailed=True)
        starts = offsets_of(list(map(len, parts)))
        return [_part_of(whole, part, start) for part, start in zip(parts, starts, strict=False)]


def _records_in(body: bytes) -> Any:
    """From one JSON document, or from a record on each line."""
    try:
        text = body.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise RerankError(f"{_NAME} is not UTF-8") from None
    try:
        records = parse_json(text, _NAME)
    except RerankError:
        if not text.lstrip().partition("\n")[0].rstrip().endswith("}"):
            raise
        lines = enumerate(text.split("\n"), 1)
        records = [_on_line(number, line) for number, line in lines if line.strip()]
    if not (records and isinstance(records, dict | list)):
        raise RerankError(f"{_NAME} holds no records")
    return records


def _on_line(number: int, line: str) -> Any:
    try:
        return json.loads(line)
    except (ValueError, RecursionError) as error:
        cause = f"this is not JSON: {getattr(error, 'msg', error)}"
        raise at_line(_NAME, number, cause) from None


def _kind_of(lists: Lists) -> Hashable:
    """All that must be equal for joined lists to be scored as they would be apart."""
    inputs = lists.inputs
    names = lists.layout.items(), lists.sparse.names, lists.extras, inputs.systems
    flags = inputs.source is None, inputs.has_text, inputs.has_spare_features, lists.names is None
    return *map(tuple, names), *flags, lists.absent_is_zero, inputs.labels is None


def _joined(parts: Sequence[Lists]) -> Lists:
    owns = [part.inputs.take(part.ids) for part in parts]
    columns: Any = {
        name: list(chain.from_iterable(getattr(own, name) for own in owns))
        for name in ("source", "labels")
        if getattr(owns[0], name) is not None
    }
    whole = concatenate(parts, by_id=False)
    inputs = replace(owns[0], **columns, keys=None, references=())
    return replace(whole, ids=np.arange(len(whole)), inputs=inputs)


def _part_of(whole: Scored, part: Lists, first: int) -> Scored:
    rows = np.arange(part.rows) + whole.lists.offsets[first]
    return Scored(
        replace(part, text=whole.lists.text.take(rows)),
        whole.scores[rows],
        abstains=None if whole.abstains is None else whole.abstains[first : first + len(part)],
        fields={name: values[rows] for name, values in whole.fields.items()},
    )


def _response(scored: Scored) -> bytes:
    lists = scored.lists
    # Ids may count lines, and those between them would each get a result.
    ranking = Ranking.of(replace(scored, lists=lists.renumbered()))
    ids = map(json.loads, lists.json_ids().take(lists.offsets[:-1]).strings())
    rows, results = _ranked_rows(scored, ranking), []
    for number, (id_, best) in enumerate(zip(ids, ranking.best, strict=True)):
        ranked, is_sure = list(islice(rows, len(ranking.order[number]))), best >= 0
        result = {
            "id": id_,
            "best": best if is_sure else None,
            "text": ranking.texts[number] if is_sure else None,
            "answer": ranked[0].get("answer") if is_sure else None,
            "confidence": ranked[0].get("confidence"),
            "ranking": ranked,
        }
        results.append(result | {"edits": ranking.edits[number]} if scored.composition else result)
    return json.dumps({"results": results}, allow_nan=False).encode()


def _ranked_rows(scored: Scored, ranking: Ranking) -> Iterator[dict[str, Any]]:
    """Each list's in turn, from its best down."""
    lists = scored.lists
    rows = descending(scored.scores, lists.offsets)
    columns = {
        "index": list(chain.from_iterable(ranking.order)),
        "rank": (positions(lists.offsets) + 1).tolist(),
        "score": scored.scores[rows].tolist(),
    }
    for name in "answer", "confidence":
        if name in scored.fields:
            columns[name] = scored.fields[name][rows].tolist()
    if lists.names is not None or not lists.has_text:
        columns["document"] = lists.documents().take(rows).strings()
    return (dict(zip(columns, own, strict=True)) for own in zip(*columns.values(), strict=True))
