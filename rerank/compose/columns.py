"""The features of a place's alternatives."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rerank.compose.counts import Counts, mixed
from rerank.compose.places import Places
from rerank.compose.ranked import Ranked
from rerank.compose.words import Words
from rerank.data import offsets_of, owners, positions
from rerank.features.agreement import column_of, rows_of

Columns = dict[str, np.ndarray]

_ORDER = 3  # Of the references' language model
_EDGE = 1  # The key of what lies beyond a line's words
_BACKOFF = 4  # How many times a context must be seen to count as much as the shorter one
_UNSEEN = 0.5  # Added to the count of every word
_PRIOR_TRIES = 2


def vote_columns(
    ranked: Ranked,
    places: Places,
    scores: np.ndarray,
    weights: np.ndarray | None,
    systems: Sequence[str],
    own_scores: Sequence[str],
) -> Columns:
    """Who stands behind each alternative. `scores` are the rows' log-probabilities, and `weights`
    the trust in their voters."""
    lists, rows = ranked.lists, places.ballots[1].lines
    ranks, gaps = positions(lists.offsets), scores - scores[lists.offsets[:-1]].repeat(lists.sizes)
    voters = {"votes": np.ones(lists.rows), "votes by score": np.exp(gaps)}
    voters["votes by rank"] = 1 / (1 + ranks)
    if weights is not None:
        voters["votes by trust"] = weights
    voters |= {f"vote of {name}": rows_of(lists, name) for name in systems}
    columns = {name: places.votes(own) for name, own in voters.items()}
    columns["votes for its words"] = _word_margins(
        ranked, places, voters.get("votes by trust", voters["votes"])
    )
    columns["from a row"] = 1.0 * (columns["votes"] > 0)
    columns["best rank"] = places.highest(voters["votes by rank"][rows], 0)
    columns["best score"] = places.highest(np.exp(gaps)[rows], 0)
    if weights is not None:
        columns["most trusted"] = places.highest(np.log(weights)[rows], 0)
    for name in own_scores:
        columns[f"best {name}"] = places.highest(lists.centred(column_of(lists, name))[rows], 0)
    if (confidences := ranked.confidences(places)) is not None:
        known = np.nan_to_num(confidences)
        columns["highest confidence"] = places.highest(known, 0)
        sums = np.bincount(places.ballots[0], known, places.offsets[-1])
        columns["votes by confidence"] = sums / lists.sizes[places.alternatives.lists]
    return columns


def _word_margins(ranked: Ranked, places: Places, weights: np.ndarray) -> np.ndarray:
    """Summed over an alternative's slots: the votes for its word, less those for the top row's. So
    rows that agree with only a part of it count too."""
    singles, own = ranked.single_words(), places.alternatives
    singles = singles.take(np.flatnonzero(singles.lines < ranked.lists.rows))
    shares = (weights / ranked.lists.means(weights).repeat(ranked.lists.sizes))[singles.lines]
    shares /= ranked.lists.sizes[singles.lists]
    alike, against = (
        Counts.of(keys, shares[:, None])(keys)[0]
        for keys in (singles.keys(ranked.words), mixed(singles.lists, singles.first))
    )
    sums, offsets = np.append(0, np.cumsum(alike + against - 1)), ranked.alignment.offsets
    cells, starts = offsets[singles.lines] + singles.first, offsets.take(own.lines, mode="clip")
    return (
        sums[cells.searchsorted(starts + own.stop)] - sums[cells.searchsorted(starts + own.first)]
    )


def shape_columns(places: Places) -> Columns:
    """What an edit does to the text. All are 0 for the top row's own words."""
    words, new, old = places.words, places.alternatives, places.kept
    is_edit, sizes = new.lines != old.lines, (new.end - new.start, old.end - old.start)
    (length, sums), (old_length, old_sums) = (
        _letters(words, new.start, new.end),
        _letters(words, old.start, old.end),
    )
    columns = {
        "edit": 1,
        "words in": np.log1p(sizes[0]),
        "words out": np.log1p(sizes[1]),
        "more words": np.arcsinh(sizes[0] - sizes[1]),
        "more letters": np.arcsinh(length - old_length),
        "same letters": sums == old_sums,
        "inserts": sizes[1] == 0,
        "deletes": sizes[0] == 0,
        "at the start": old.start == words.offsets[old.lines],
        "at the end": old.end == words.offsets[old.lines + 1],
        "alternatives": np.log(np.diff(places.offsets))[owners(places.offsets)],
    }
    return {name: 1.0 * is_edit * values for name, values in columns.items()}


def _letters(words: Words, starts: np.ndarray, stops: np.ndarray) -> list[np.ndarray]:
    """For each phrase without its spaces and marks: its bytes, and a sum that tells them apart."""
    phrases, table = words.phrases(starts, stops), np.arange(256)
    table[:128] = [ord(chr(code).lower()) * chr(code).isalnum() for code in range(128)]
    values = table[phrases.data]
    return [np.diff(offsets_of(x)[phrases.offsets]) for x in (values > 0, values**3)]


def edit_keys(places: Places) -> dict[str, np.ndarray]:
    """Ways to tell that two edits are alike."""
    words, own, kept = places.words, places.alternatives, places.kept
    new, old = words.phrase_keys(own.start, own.end), words.phrase_keys(kept.start, kept.end)
    before, after = (_keys_at(words, kept.lines, at) for at in (kept.start - 1, kept.end))
    ways = {
        "this edit": (old, new),
        "this edit after that word": (old, new, before),
        "this edit before that word": (old, new, after),
        "this edit with these votes": (
            old,
            new,
            np.ceil(2 * places.votes(np.ones(places.rows[-1]))).astype(np.int64),
        ),
        "edits to these words": (new,),
        "edits of these words": (old,),
    }
    return {name: mixed(number, *keys) for number, (name, keys) in enumerate(ways.items())}


def count_outcomes(places: Places, gains: np.ndarray, folds: np.ndarray) -> Counts:
    """How often each kind of edit was tried, gained and lost."""
    is_edit, keys = places.alternatives.lines != places.kept.lines, edit_keys(places).values()
    margins = (gains - gains[places.offsets[owners(places.offsets)]])[is_edit]
    values = np.column_stack([np.ones(len(margins)), margins > 0, margins < 0])
    own_folds = np.tile(folds[places.alternatives.lists[is_edit]], len(keys))
    keys = np.concatenate([own[is_edit] for own in keys])
    return Counts.of(keys, np.tile(values, (len(keys) // max(len(values), 1), 1)), own_folds)


def outcome_columns(places: Places, outcomes: Counts, folds: np.ndarray | None) -> Columns:
    is_edit, columns = places.alternatives.lines != places.kept.lines, {}
    for name, keys in edit_keys(places).items():
        tries, wins, losses = is_edit * outcomes(keys, _of_each(folds, places.alternatives.lists))
        columns[f"{name}: odds"] = np.log((wins + 0.5) / (losses + 0.5))
        columns[f"{name}: gain"] = (wins - losses) / (tries + _PRIOR_TRIES)
    return columns


def count_ngrams(ranked: Ranked, folds: np.ndarray) -> Counts:
    """Of the aligned references."""
    lines, ngrams = _ngrams_of(ranked.words, np.arange(ranked.lists.rows, len(ranked.owners)))
    own_folds = np.tile(folds[ranked.owners[lines]], len(ngrams))
    return Counts.of(np.concatenate(ngrams), folds=own_folds)


@dataclass(frozen=True)
class Surroundings:
    """The words of each alternative, with enough of the top row's for every n-gram they are in."""

    places: Places
    alternatives: np.ndarray  # Each word's
    ngrams: list[np.ndarray]  # For each order from 0, the key of the one that ends at each word
    reach: np.ndarray  # The lowest order of those that the alternative changes

    @classmethod
    def of(cls, places: Places) -> "Surroundings":
        words, own, kept = places.words, places.alternatives, places.kept
        offsets = offsets_of(own.end - own.start + 2 * (_ORDER - 1))
        each, steps = owners(offsets), positions(offsets) - (_ORDER - 1)
        beyond = steps - (own.end - own.start)[each]
        is_inside = (steps >= 0) & (beyond < 0)
        around = np.where(steps < 0, kept.start[each] + steps, kept.end[each] + beyond)
        keys = _keys_at(words, kept.lines[each], around)
        keys[is_inside] = words.keys[(own.start[each] + steps)[is_inside]]
        return cls(places, each, _ngram_keys(keys), np.where(steps < 0, _ORDER + 1, beyond + 2))

    @property
    def lists(self) -> np.ndarray:
        return self.places.alternatives.lists[self.alternatives]

    def change(self, order: int, values: np.ndarray) -> np.ndarray:
        """From a value for each n-gram, how much each alternative raises the sum for its text."""
        offsets = self.places.offsets
        sums = np.bincount(self.alternatives, values * (self.reach <= order), offsets[-1])
        return sums - sums[offsets[owners(offsets)]]


def reference_columns(around: Surroundings, ngrams: Counts, folds: np.ndarray | None) -> Columns:
    """How much likelier the training references make an alternative than the top row's words."""
    counts = [ngrams(keys, _of_each(folds, around.lists))[0] for keys in around.ngrams]
    counts[1] = counts[1] + _UNSEEN
    probabilities, columns = np.zeros(len(around.reach)), {}
    for order in range(1, _ORDER + 1):
        contexts = np.roll(counts[order - 1], 1)
        probabilities = (counts[order] + _BACKOFF * probabilities) / (contexts + _BACKOFF)
        columns[f"{order}-gram model"] = np.arcsinh(around.change(order, np.log(probabilities)))
        columns[f"unseen {order}-grams"] = np.arcsinh(around.change(order, counts[order] < 1))
    return columns


def agreement_columns(around: Surroundings, ranked: Ranked, scores: np.ndarray) -> Columns:
    """How much an alternative adds to the n-grams that the list's rows have, wherever in them."""
    lists, columns = ranked.lists, {}
    lines, ngrams = _ngrams_of(ranked.words, np.arange(lists.rows))
    shares = np.exp(scores - scores[lists.offsets[:-1]].repeat(lists.sizes))
    shares = (
        np.column_stack([np.ones(lists.rows), shares / lists.means(shares).repeat(lists.sizes)])
        / lists.sizes.repeat(lists.sizes)[:, None]
    )
    for order in range(1, _ORDER + 1):
        counts = Counts.of(mixed(ngrams[order], ranked.owners[lines]), shares[lines])
        found = counts(mixed(around.ngrams[order], around.lists)).clip(max=1)
        columns[f"{order}-gram agreement"] = around.change(order, found[0])
        columns[f"{order}-gram agreement by score"] = around.change(order, found[1])
        columns[f"new {order}-grams"] = around.change(order, found[0] == 0)
    return columns


def _ngrams_of(words: Words, lines: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
    """Each n-gram's line; and for each order from 0, their keys."""
    lines = lines[words.lengths[lines] > 0]
    offsets = offsets_of(words.lengths[lines] + 2 * (_ORDER - 1))
    each = lines[owners(offsets)]
    keys = _keys_at(words, each, words.offsets[each] + positions(offsets) - (_ORDER - 1))
    return each, _ngram_keys(keys)


def _ngram_keys(keys: np.ndarray) -> list[np.ndarray]:
    """For each order from 0, the key of the n-gram that ends at each word."""
    ngrams = [np.zeros_like(keys)]
    for _ in range(_ORDER):
        ngrams.append(mixed(np.roll(ngrams[-1], 1), keys))
    return ngrams


def _keys_at(words: Words, lines: np.ndarray, indices: np.ndarray) -> np.ndarray:
    is_inside = (indices >= words.offsets[lines]) & (indices < words.offsets[lines + 1])
    return np.append(words.keys, _EDGE)[np.where(is_inside, indices, -1)]


def _of_each(folds: np.ndarray | None, lists: np.ndarray) -> np.ndarray | None:
    return None if folds is None else folds[lists]
