"""Which records belong to one input. Each proposal must pass what is true of lists."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, groupby
from typing import Any

from rerank.errors import quoted
from rerank.formats.check import is_constant, is_worth_ranking, repeat_length
from rerank.formats.tables.names import (
    DOUBTFUL_REFERENCES,
    Key,
    dotted,
    is_within,
    name_of,
    proposals,
    tier_of,
)
from rerank.formats.tables.sample import Field, Fields, Finder
from rerank.formats.tables.survey import Survey
from rerank.formats.tables.values import value_at

SAMPLE_NUMBER = re.compile(r"(?im)[-_:|/#]+(s|sample|seed|run|rep|gen|try|trial|attempt)[-_]?\d+$")
_QUESTIONS = "question", "problem", "query", "prompt"
_FEWEST_RECORDS = 4  # With fewer, that no two share an id says nothing.


@dataclass(frozen=True)
class Grouping:
    ids: Sequence[Any]  # Of the sample's records
    key: Key | None = None  # None where records are inputs by their place
    stride: int = 1  # The records of each such input
    is_source: bool = False
    is_numbered: bool = False  # Whether each id ends in the number of a sample, which drops


def grouping_of(survey: Survey, finder: Finder, in_first_file: int) -> Grouping:
    records, is_flat = survey.records, survey.shape.kind == "flat"
    fields = survey.of_records | _ids_in_rows(survey)
    if key := finder.named("id", fields, records):
        named = Grouping(fields[key].spelt(), key)
        if "id" in finder.required or not (finder.expected.is_request and is_flat):
            return named
        others = chain(*finder.proposed("id", fields, Field.are_scalars))
        return _unrivalled(named, [Grouping(fields[k].spelt(), k) for k in others], finder)
    given = finder.named("source", fields, records)
    sources = [given] if given else list(chain(*finder.proposed("source", fields, Field.are_texts)))
    ids = list(chain(*finder.proposed("id", fields, Field.are_scalars)))
    if is_flat and not (ids or sources) and proposals("voter", tuple(fields)):
        ids = list(chain(*finder.proposed("crowd_task", fields, Field.are_scalars)))
    has_lists = max(survey.sizes) > 1
    options = [Grouping(fields[key].spelt(), key) for key in ids if _is_id(key, fields, is_flat)]
    by_source = [Grouping(fields[key].spelt(), key, is_source=True) for key in sources]
    if finder.expected.is_request:
        return _by_name(options, by_source, survey, finder)
    options = options if has_lists else list(map(_without_sample_numbers, options))
    options += [
        own for own in by_source if not has_lists or _are_asked_again(own.ids, in_first_file)
    ]
    if not is_flat:
        options.append(Grouping(range(len(records))))
    if not options and finder.expected.fuses and finder.is_whole:  # One query's hits
        return Grouping([0] * len(records), stride=len(records))
    if not options:
        raise finder.missing("id", fields, _unnamed(fields, []) or ())

    if len(records) == 1:
        return options[0]
    references = _references(records, fields, finder)
    witnesses = {key: fields[key].spelt() for key in (*sources, *references, *ids)}
    sound = _sound(options, witnesses, sources, references, finder)
    first = next(sound)
    if has_lists or not finder.is_whole or is_worth_ranking(first.ids, is_first=True):
        return _confirmed(first, options, witnesses, finder)
    if first.key is None:
        return first
    cause = f"by {dotted(first.key)}, each list would have one row"
    for other in sound:
        if is_worth_ranking(other.ids, is_first=False) and _may_replace(other):
            finder.reasons["id"] = cause
            return _confirmed(other, options, witnesses, finder)
    unnamed = _unnamed(fields, [witnesses[key] for key in (*sources, *references)])
    if unnamed and len(records) >= _FEWEST_RECORDS and name_of(first.key) != "custom_id":
        raise finder.unclear(cause, "id", unnamed, f"id={dotted(first.key)}")
    return first


def _by_name(
    by_id: list[Grouping], by_source: list[Grouping], survey: Survey, finder: Finder
) -> Grouping:
    """For a request. Its values may refuse what the names propose, but never choose otherwise."""
    count = len(survey.records)
    if survey.shape.kind != "flat":
        return next(iter(by_id), Grouping(range(count)))
    by_id = sorted(by_id, key=lambda own: not _names_input(own.key or ()))
    by_source = sorted(by_source, key=lambda own: name_of(own.key or ()) not in _QUESTIONS)
    options = [*(_without_sample_numbers(own, 1) for own in by_id), *by_source]
    if options:
        return _unrivalled(options[0], options[1:], finder)
    # Records without any id are one input's, unless some other key seems to group them.
    free = {key: own for key, own in survey.of_records.items() if _is_free(key, finder)}
    if unnamed := _unnamed(free, []):
        raise finder.missing("id", survey.of_records, unnamed)
    return Grouping([0] * count, stride=count)


def _is_free(key: Key, finder: Finder) -> bool:
    expected, name = finder.expected, dotted(key)
    is_feature = name in (*expected.columns, *expected.runs)
    return not (is_feature or expected.fuses or name in finder.taken)


def _unrivalled(chosen: Grouping, others: list[Grouping], finder: Finder) -> Grouping:
    if chosen.key and not is_worth_ranking(chosen.ids, is_first=True):
        for other in others:
            is_rival = _names_input(other.key or ()) or (other.is_source and _may_replace(other))
            if other.key and is_rival and is_worth_ranking(other.ids, is_first=False):
                cause = f"by {dotted(chosen.key)}, each list would have one row"
                raise finder.unclear(cause, "id", other.key, f"id={dotted(chosen.key)}")
    return chosen


def _ids_in_rows(survey: Survey) -> Fields:
    """A record without an id may have its `qid` on each of its candidates."""
    if survey.shape.kind != "nested" or proposals("id", tuple(survey.of_records)):
        return {}
    owners = survey.by_row(range(len(survey.records)))
    return {
        (*survey.shape.container, "0", *key): Field.of(
            [value_at(rows, ("0", *key)) for rows in survey.held]
        )
        for key, own in survey.of_rows.items()
        if _names_input(key) and all(survey.sizes) and is_constant(own.spelt(), owners)
    }


def _sound(
    options: list[Grouping],
    witnesses: dict[Key, list[Any]],
    sources: list[Key],
    references: list[Key],
    finder: Finder,
) -> Iterator[Grouping]:
    """Those that nothing contradicts. There is at least one, or else a refusal."""
    refusal, has_one = None, False
    for proposal in options:
        witness = _contradiction(proposal, witnesses, sources, references)
        if witness is None:
            has_one = True
            yield proposal
        elif not has_one:
            key = dotted(proposal.key or ())
            cause = f"one {key} has several values of {dotted(witness)}"
            refusal = refusal or finder.unclear(cause, "id", witness, f"id={key}")
            if not _is_surely_wrong(proposal, witnesses[witness], witnesses, references):
                raise refusal
            finder.reasons["id"] = cause
    if refusal and not has_one:
        raise refusal


def _without_sample_numbers(grouping: Grouping, fewest: int = 2) -> Grouping:
    """A batch with a request for each sample names them `q7-sample0`, `q7-sample1` and so on."""
    if not all(SAMPLE_NUMBER.search(id_ or "") for id_ in grouping.ids):
        return grouping
    ids = [SAMPLE_NUMBER.sub("", id_) for id_ in grouping.ids]
    return Grouping(ids, grouping.key, is_numbered=True) if len(set(ids)) >= fewest else grouping


def _are_asked_again(sources: Sequence[Any], first: int) -> bool:
    """Whether later files mostly repeat the first file's questions, as those of systems do."""
    asked, later = set(sources[:first]), sources[first:]
    return 2 * len(asked) > first and 2 * sum(source in asked for source in later) > len(later)


def _is_id(key: Key, fields: Fields, is_flat: bool) -> bool:
    """A `doc_id` names the input only where nothing else does. An inner `id` is a server's."""
    if not is_within("id", key, 2):
        others = chain(*proposals("id", tuple(fields)), *proposals("source", tuple(fields)))
        return not is_flat or name_of(key) != "doc_id" or all(other == key for other in others)
    return len(key) == 1 or name_of(key) != "id" or None not in fields[key].values


def _references(records: list[Any], fields: Fields, finder: Finder) -> list[Key]:
    """Those that could not be a candidate's grade."""
    if given := finder.named("reference", fields, records):
        return [given]
    keys = chain(*finder.proposed("reference", fields, lambda own: bool not in own.kinds))
    return [
        key
        for key in keys
        if is_within("reference", key, 1) and not set(fields[key].spelt()) <= {"0", "1", "", None}
    ]


def _contradiction(
    proposal: Grouping, witnesses: dict[Key, list[Any]], sources: list[Key], references: list[Key]
) -> Key | None:
    """A key that shows that a proposal puts several inputs in one list."""
    ids, count = proposal.ids, len(set(proposal.ids))
    if count == len(ids):
        return None
    others = {key: values for key, values in witnesses.items() if key != proposal.key}
    varying = [key for key, values in others.items() if not is_constant(values, ids)]
    for key in varying:
        if key in references and name_of(key) not in DOUBTFUL_REFERENCES:
            return key
    # A prompt may differ among samples, if something else shows that the question does not.
    steady = [key for key in (*sources, *references) if key in others and key not in varying]
    if any(len(set(others[key])) > max(1, count / 2) for key in steady):
        return None
    for key in varying:
        repeats = len(set(others[key])) < len(ids)
        is_general = proposal.key is not None and name_of(proposal.key) == "id"
        if key in sources or (is_general and repeats and _names_input(key)):
            return key
    return None


def _names_input(key: Key) -> bool:
    return (tier_of("id", key) or (0,))[0] == 2 and name_of(key) not in ("uid", "key")


def _is_surely_wrong(
    failed: Grouping, witness: list[Any], witnesses: dict[Key, list[Any]], references: list[Key]
) -> bool:
    """An id is, if it counts samples, or if references differ under it. Otherwise it may still be
    right, and its samples have different prompts."""
    is_inside = is_constant(failed.ids, witness)
    counts_samples = name_of(failed.key or ()) == "id" and not is_inside
    is_too_coarse = failed.is_source and is_inside and len(set(witness)) < len(witness)
    answers_differ = any(
        not is_constant(witnesses[key], failed.ids) and is_constant(witnesses[key], witness)
        for key in references
    )
    return counts_samples or is_too_coarse or answers_differ


def _may_replace(proposal: Grouping) -> bool:
    """A data set's name, or an instruction that all share, is no question."""
    is_question = name_of(proposal.key or ()) in _QUESTIONS
    if proposal.is_source and not is_question:
        return len(set(proposal.ids)) > 1 and any(" " in (id_ or "") for id_ in proposal.ids)
    return is_question or len(set(proposal.ids)) > 1


def _confirmed(
    chosen: Grouping, options: list[Grouping], witnesses: dict[Key, list[Any]], finder: Finder
) -> Grouping:
    key = chosen.key
    if key and _names_input(key):
        for other in options[options.index(chosen) + 1 :]:
            if not (other.key and _names_input(other.key) and len(other.key) == len(key)):
                continue
            is_rival = len(set(other.ids)) < len(other.ids) and not is_constant(
                other.ids, chosen.ids
            )
            if is_rival and not _is_witnessed(chosen, witnesses):
                cause = f"{dotted(key)}, {dotted(other.key)} could each be the id"
                raise finder.unclear(cause, "id", key, f"id={dotted(other.key)}")
    if not (key and chosen.is_source and finder.is_whole):
        return chosen
    runs = [(id_, len(list(run))) for id_, run in groupby(chosen.ids)]
    stride = repeat_length(runs)
    if stride == 0:
        repeated = quoted(Counter(id_ for id_, _ in runs).most_common(1)[0][0] or "")
        cause = f"the {dotted(key)} {repeated} comes back, which may be another input"
        raise finder.unclear(cause, "id", key, "id=KEY")
    if stride:
        finder.reasons["id"] = f"a {dotted(key)} repeats, so every {stride} records are an input"
        return Grouping([index // stride for index in range(len(chosen.ids))], stride=stride)
    return chosen


def _is_witnessed(grouping: Grouping, witnesses: dict[Key, list[Any]]) -> bool:
    return any(
        not tier_of("id", key) and is_constant(values, grouping.ids) and len(set(values)) > 1
        for key, values in witnesses.items()
    )


def _unnamed(fields: Fields, witnesses: list[list[Any]]) -> Key | None:
    """A key with no usual name that would give lists worth ranking."""
    found = {}
    for key, own in fields.items():
        is_usual = any(tier_of(role, key) for role in ("text", "reference", "gain", "system"))
        if is_usual or not own.are_scalars() or own.kinds & {bool, float} or not key:
            continue
        ids = own.spelt()
        count = len(set(ids))
        is_steady = all(is_constant(values, ids) for values in witnesses)
        if count > 1 and is_worth_ranking(ids, False) and is_steady and None not in ids:
            has_no_decimals = not any("." in id_ and len(id_) < 25 for id_ in ids)
            found[key] = (not tier_of("voter", key), has_no_decimals, count)
    return max(found, key=found.__getitem__, default=None)
