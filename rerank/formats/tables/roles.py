"""Which key of a table's records holds what, as the user says or as its first records show."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from rerank.errors import RerankError, listed, option
from rerank.formats.tables.values import (
    are_lines,
    are_mostly_numbers,
    are_numbers,
    are_references,
    are_scalars,
    are_texts,
)
from rerank.settings import REMEMBERED

log = logging.getLogger("rerank")

Key = tuple[str, ...]  # A path through nested objects
Fields = dict[Key, list[Any]]  # The values that each key has in some records
Shape = Literal["flat", "nested", "arrays", "keyed"]

SAMPLE_RECORDS = 200
# Each role's usual keys, in groups. The first group with a match decides, if it has only one.
_USUAL = {
    "id": (
        "id",
        "qid query_id question_id input_id prompt_id problem_id task_id example_id segment_id "
        "sent_id sentence_id source_id src_id utt utt_id utterance utterance_id uid custom_id key",
    ),
    "candidates": (
        "candidates",
        "choices hypotheses hyps nbest n_best beams samples outputs responses completions "
        "generations translations solutions predictions documents passages texts",
    ),
    "text": (
        "text",
        "candidate hypothesis hyp translation mt completion response output solution prediction "
        "pred pred_text generated_text generation content sample doc_id docid docno document",
        "answer transcript sentence passage",
    ),
    "reference": (
        "reference references",
        "ref refs target targets tgt gold ground_truth gt gold_answer expected label answer "
        "answers correct_answer",
        "output transcript transcription text",
    ),
    "source": ("source", "src prompt question query problem input instruction"),
    "gain": ("gain", "is_correct correct label relevance rel grade"),
    "system": ("system", "model sys model_name system_name engine"),
}
# Words in the name of a field that gives the answer away, or that only counts records
_GIVEAWAYS = re.compile(
    r"(in)?correct(ness)?|right|wrong|labels?|gold|refs?|reference|target|truth|answer|oracle|rel|"
    r"relevan(t|ce)|grade|gain|wer|cer|bleu|chrf|ter|rouge\w*|meteor|f1|em|exact|acc|accuracy|ndcg|"
    r"pass(e[ds])?|success|solved|best|chosen|winner|errors?|edits?"
)
_BOOKKEEPING = re.compile(r"|(.*[_.])?(id|idx|index|seed|created)|unnamed.*|rerank_.*|__.*")


@dataclass(frozen=True)
class Roles:
    """A record is one candidate; or one input, whose candidates are in a list of objects, in
    parallel arrays, or keyed by name."""

    shape: Shape
    container: Key  # Of nested or keyed candidates
    names: Sequence[str]  # Of keyed candidates, if the user chose them
    of_record: dict[str, Key]  # id, reference, source
    of_row: dict[str, Key]  # text, gain, system, sparse
    features: dict[str, Key]
    is_declared: bool  # Whether the features stand under a `features` key
    ids_are_lines: bool  # Whether ids count the lines of other files, rather than name inputs
    parallel: Sequence[Key]  # All the arrays with a value for each candidate

    def reads(self, name: str) -> bool:
        """Whether anything is read under this key of a record."""
        keys = [self.container, *self.of_record.values()]
        keys += [*self.of_row.values(), *self.features.values()] * (self.shape != "nested")
        return self.shape == "keyed" or (name,) in (key[:1] for key in keys)

    def candidates(self, record: Mapping[str, Any]) -> dict[str, Any]:
        """A keyed record's, by name."""
        holder, text = value_at(record, self.container) or {}, self.of_row["text"]
        if self.names:
            return {name: holder[name] for name in self.names if name in holder}
        return {name: row for name, row in holder.items() if isinstance(value_at(row, text), str)}


def value_at(record: Any, key: Key) -> Any:
    for part in key:
        record = record.get(part) if isinstance(record, Mapping) else None
    return record


def roles_of(
    records: Sequence[Any], columns: Sequence[str], name: str, quiet: bool = False
) -> Roles:
    if not records or not all(isinstance(record, Mapping) for record in records):
        raise RerankError(
            f"{name}: expected records with named fields" if records else f"{name} has no rows"
        )
    finder = _Finder(columns, name)
    outer = _fields(records)
    shape, container, names, inner = _shape(records, outer, finder)
    of_row = {"text": finder.find("text", inner, are_scalars, needed=True) or ()}
    if shape == "flat":
        identity = finder.find("id", outer, are_scalars)
        grouping = identity or finder.find("source", outer, are_texts)
        if not grouping:
            raise finder.missing("id", outer)
        # What belongs to an input is the same on all its rows.
        ids = [str(value_at(record, grouping)) for record in records]
        outer = {
            k: v for k, v in outer.items() if k in finder.chosen or _is_constant(k, ids, records)
        }
        of_record = {"id": grouping}
    else:
        outer = {k: v for k, v in outer.items() if shape == "keyed" or k != container}
        outer = {
            k: v for k, v in outer.items() if shape != "keyed" or _is_outside(k, container, inner)
        }
        of_record = {"id": key} if (key := finder.find("id", outer, are_scalars)) else {}
    taken = {of_row["text"]} if shape in ("flat", "arrays") else set()
    for role, fits in (("gain", are_numbers), ("system", are_scalars)):
        if key := finder.find(role, {k: v for k, v in inner.items() if k != of_row["text"]}, fits):
            of_row[role] = key
            taken |= {key} if shape in ("flat", "arrays") else set()
    for role, fits in (("source", are_texts), ("reference", are_references)):
        if key := finder.find(role, {k: v for k, v in outer.items() if k not in taken}, fits):
            of_record[role] = key
    if ("sparse",) in inner:
        of_row["sparse"] = ("sparse",)
    used = {*of_row.values(), *(of_record.values() if shape in ("flat", "arrays") else ())}
    features, is_declared = _features(inner, used, finder)
    has_lines = shape == "flat" and of_record.keys() == {"id"} and are_lines(outer[of_record["id"]])
    parallel = [key for key in inner if shape == "arrays" and key not in of_record.values()]
    if renamed := [
        f"{role}={'.'.join(k)}"
        for role, k in (of_row | of_record).items()
        if k not in ((), (role,))
    ]:
        finder.notes.insert(0, f"took {' '.join(renamed)}")
    if finder.notes and not quiet:
        log.info("%s: %s", name, "; ".join(finder.notes))
    return Roles(
        shape, container, names, of_record, of_row, features, is_declared, has_lines, parallel
    )


class _Finder:
    def __init__(self, columns: Sequence[str], name: str) -> None:
        self.name, self.given, self.required = name, dict[str, str](), set[str]()
        self.notes: list[str] = []
        for column in columns:
            role, equals, key = column.removeprefix(REMEMBERED).partition("=")
            if not equals or role not in (*_USUAL, "features") or role in self.given:
                roles = listed([*_USUAL, "features"])
                raise RerankError(
                    f"columns: expected ROLE=KEY, once for any of {roles}; not {column!r}"
                )
            self.given[role] = key
            self.required |= set() if column.startswith(REMEMBERED) else {role}
        self.chosen = {tuple(key.split(".")) for key in self.given.values()} | {
            (k,) for k in self.given.values()
        }

    def find(self, role: str, fields: Fields, fits: Any, *, needed: bool = False) -> Key | None:
        if () in fields:  # The candidates are bare strings.
            return () if role == "text" else None
        if role in self.given and (
            not self.given[role] or (key := self.named(role, self.given[role], fields))
        ):
            return key if self.given[role] else None
        fitting = [key for key, values in fields.items() if key not in self.chosen and fits(values)]
        for group in _USUAL[role]:
            found = [key for key in fitting if _plain(key[-1]) in group.split()]
            found = [key for key in found if len(key) == min(map(len, found))]
            if len(found) > 1:
                advice = option("columns", f"{role}={'.'.join(found[0])}")
                choices = f"{listed(map('.'.join, found))} could each be the {role}"
                raise RerankError(f"{self.name}: {choices}; choose, as with {advice}")
            if found:
                return found[0]
        if needed:
            raise self.missing(role, fields)
        return None

    def named(self, role: str, name: str, fields: Iterable[Key]) -> Key | None:
        key = next((key for key in fields if ".".join(key) == name), None)
        if key is None and role in self.required:
            raise RerankError(f"{self.name} has no {name!r} for the {role}; {_listing(fields)}")
        return key

    def missing(self, role: str, fields: Fields) -> RerankError:
        advice = f"name it with {option('columns', f'{role}=KEY')}"
        return RerankError(
            f"{self.name}: no key looks like the {role}; {advice}; {_listing(fields)}"
        )


def _listing(keys: Iterable[Key]) -> str:
    return f"the keys are {listed(map('.'.join, keys), 30)}"


def _plain(name: str) -> str:
    """`Ground Truth` and `groundTruth` as `ground_truth`."""
    return re.sub(r"[ -]+|(?<=[a-z])(?=[A-Z])", "_", name.strip()).lower()


def _fields(records: Iterable[Any], prefix: Key = ()) -> Fields:
    children = defaultdict(list)
    fields: Fields = {}
    for record in records:
        if isinstance(record, Mapping) and prefix[-1:] != ("sparse",):
            for name, value in record.items():
                children[name].append(value)
        elif record is not None:
            fields.setdefault(prefix, []).append(record)
    for name, values in children.items():
        if isinstance(name, str):
            fields |= _fields(values, (*prefix, name))
    return fields


def _shape(
    records: Sequence[Any], fields: Fields, finder: _Finder
) -> tuple[Shape, Key, list[str], Fields]:
    """Also where the candidates are, any names chosen for them, and their own fields."""
    lists = {k: v for k, v in fields.items() if all(isinstance(x, list) for x in v) and any(v)}
    given = finder.given.get("candidates", "")
    if "," in given:
        names = given.split(",")
        for name in names:
            finder.named("candidates", name, {key[:1] for key in fields})
        return "keyed", (), names, _fields(record.get(name) for record in records for name in names)
    holders = {key[:depth]: [] for key in fields for depth in range(1, len(key))}  # type: ignore[var-annotated]
    container = finder.find("candidates", lists | holders, lambda _: True)
    if container is None and "text" in finder.given:
        container = next((key for key in lists if ".".join(key) == finder.given["text"]), None)
    if container is None and not _has_text(fields, finder):
        others = [key for key, values in lists.items() if _may_be_candidates(key, values)]
        if len(others) > 1:
            raise finder.missing("candidates", fields)
        container = others[0] if others else None
    if container in lists:
        rows = [row for rows in lists[container] for row in rows]
        if any(isinstance(row, Mapping) for row in rows):
            return "nested", container, [], _fields(rows)
        sizes = list(map(len, lists[container]))
        alike = {k: v for k, v in lists.items() if list(map(len, v)) == sizes or k == container}
        finder.given["text"] = ".".join(container)
        return (
            "arrays",
            container,
            [],
            {k: [x for row in v for x in row if x is not None] for k, v in alike.items()},
        )
    holder = [value_at(record, container or ()) or {} for record in records]
    rows = [
        row for held in holder for row in held.values() if container or isinstance(row, Mapping)
    ]
    with_text = {
        n for held in holder for n, row in held.items() if _has_text(_fields([row]), finder)
    }
    if container or (
        len(with_text) > 1
        and not _has_text({k: v for k, v in fields.items() if len(k) == 1}, finder)
    ):
        return (
            "keyed",
            container or (),
            [],
            _fields(row for row in rows if container or _has_text(_fields([row]), finder)),
        )
    return "flat", (), [], fields


def _has_text(fields: Fields, finder: _Finder) -> bool:
    """Whether a field is surely a candidate's text; `output` may be a reference."""
    names = set(" ".join(_USUAL["text"][:2]).split()) - {"output"}
    keys = (key for key, values in fields.items() if key and are_texts(values))
    return any(
        _plain(key[-1]) in names or ".".join(key) == finder.given.get("text") for key in keys
    )


def _may_be_candidates(key: Key, values: list[list]) -> bool:
    first = next(filter(None, values))[0]
    is_chat = isinstance(first, Mapping) and "role" in first
    is_reference = _plain(key[-1]) in " ".join(_USUAL["reference"][:2]).split()
    return isinstance(first, str | Mapping) and not (is_chat or is_reference)


def _is_outside(key: Key, container: Key, inner: Fields) -> bool:
    """Whether a field of a keyed record is none of its candidates'."""
    return (
        key[: len(container)] != container
        or key[len(container) + 1 :] not in inner
        or key[len(container) :] == key[:1]
    )


def _features(fields: Fields, used: set[Key], finder: _Finder) -> tuple[dict[str, Key], bool]:
    if "features" in finder.given:
        keys = (
            finder.named("features", name, fields)
            for name in finder.given["features"].split(",")
            if name
        )
        return {_label(key): key for key in keys if key}, False
    if declared := {_label(key[1:]): key for key in fields if key[:1] == ("features",) and key[1:]}:
        return declared, True
    numeric = [
        key
        for key, values in fields.items()
        if key and key not in used and are_mostly_numbers(values)
    ]
    numeric = [key for key in numeric if not _BOOKKEEPING.fullmatch(_plain(key[-1]))]
    hidden = [key for key in numeric if _is_giveaway(key)]
    features = {_label(key): key for key in numeric if key not in hidden}
    left = f"; left out, as they may give the answer away: {listed(map('.'.join, hidden))}" * bool(
        hidden
    )
    finder.notes.append(f"the features are {listed(features, 30) or 'none'}{left}")
    return features, False


def _is_giveaway(key: Key) -> bool:
    words = re.findall(r"[a-z]+1?", _plain("_".join(key)))
    return not key[-1].startswith("rerank:") and any(map(_GIVEAWAYS.fullmatch, words))


def _label(key: Key) -> str:
    return re.sub(r"\s+", "_", ".".join(key).strip())


def _is_constant(key: Key, ids: list[str], records: Sequence[Any]) -> bool:
    pairs = (
        (id_, repr(v))
        for id_, r in zip(ids, records, strict=True)
        if (v := value_at(r, key)) not in (None, "")
    )
    seen: dict[str, str] = {}
    return all(seen.setdefault(id_, value) == value for id_, value in pairs)
