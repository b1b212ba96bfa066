"""How sure a model is, as learnt from its scores on lists that it was not fitted to.

One regression gives the value of a list's pick, from the rows' features; for right and wrong, also
from its share of the answers, its margin and the list's size. A second gives the other rows'
values, from the pick's. The scores' scale does not matter.
"""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import msgspec
import numpy as np

from rerank.answers import Answers
from rerank.data import Lists, argmax, label_spans, members, owners, spaced_sample
from rerank.features.answers import answers_of
from rerank.features.spec import PREFIX
from rerank.metrics import BaseMetric
from rerank.metrics.ranking import Ranked
from rerank.scorers.regression import Columns, Regression, sigmoid

# A few dozen weights need no more than this.
_MOST_LISTS, _MOST_ROWS, _MOST_COLUMNS = 10_000, 20_000, 32
_MARGIN_RANGE = 4  # About the range of a share's log odds
_WIDEST_GAP = 100  # In spreads; it stands for an infinite one.


class Confidence(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The probability of being right; or, for other metrics, the expected score as it is shown."""

    is_probability: bool
    sign: int  # −1 for an error rate or a cost
    bounds: tuple[float, float]  # Of the values, before the sign
    size: int  # The rows of a rather short list
    columns: tuple[str, ...]  # The features that it reads
    pick: Regression
    others: Regression | None = None  # None if all of a list's rows have the pick's value
    one_is_right: bool = False  # Whether only one answer can be, and never a row without any

    @classmethod
    def fitted(cls, lists: Lists, scores: np.ndarray, added: Collection[str] = ()) -> "Confidence":
        """From judged lists and [repeats, rows] out-of-fold scores. `added` are the labels of the
        added features that new lists will have too."""
        scores = np.atleast_2d(scores)
        if len(lists) > _MOST_LISTS:
            kept = np.linspace(0, len(lists) - 1, _MOST_LISTS).astype(np.int64)
            lists, scores = lists.select(kept), scores[:, members(lists.offsets, kept)]
        is_probability = is_right_or_wrong(lists)
        answers = answers_of(lists) if is_probability else None
        contests = [_Contest(lists, np.ascontiguousarray(own, float), answers) for own in scores]
        columns = _usable_columns(lists, added)
        statistics = np.concatenate([lists.list_statistics(contest.scores) for contest in contests])
        totals = statistics.sum(axis=0)
        targets, weights = _own_scores(lists.metric, statistics, totals, is_probability)
        families = zip(*(contest.of_picks(columns) for contest in contests), strict=True)
        pick = Regression.fitted(
            list(map(_stacked, families)), targets, weights / len(scores), logistic=is_probability
        )
        alone = np.append(lists.metric.score(statistics), targets @ weights / max(weights.sum(), 1))
        bounds = (0.0, 1.0) if is_probability else (float(alone.min()), float(alone.max()))
        size = int(np.sort(lists.sizes)[len(lists) // 10])
        confidence = cls(is_probability, lists.metric.sign, bounds, size, columns, pick)
        if scores_rankings(lists):  # A ranking has a score, and its rows have none.
            return confidence
        return msgspec.structs.replace(
            confidence,
            others=confidence._fitted_to_others(contests[0], totals),
            one_is_right=is_probability and contests[0].has_one_right_answer(),
        )

    def of_picks(
        self, lists: Lists, scores: np.ndarray, answers: Answers | None = None
    ) -> np.ndarray:
        """A value for each list. Without `answers`, the lists must tell how to find them."""
        contest = self._contest(lists, scores, answers)
        return self.sign * self._values(contest, self._sums(contest), contest.picks)

    def of_rows(
        self, lists: Lists, scores: np.ndarray, answers: Answers | None = None
    ) -> np.ndarray:
        """A value for each row: the same for equal answers, and never better than the pick's."""
        contest = self._contest(lists, scores, answers)
        sums = self._sums(contest)
        picks = self._values(contest, sums, contest.picks).repeat(lists.sizes)
        if self.others is None:
            return self.sign * picks
        rows = np.arange(lists.rows)
        evidence = contest.of_others(rows, sums)
        others = np.minimum(self._values(contest, self.others(evidence, lists.rows), rows), picks)
        if self.one_is_right:  # The others can share only what the pick leaves.
            is_counted = ~contest.is_picked & (contest.groups == rows)
            total = np.add.reduceat(others * is_counted, lists.offsets[:-1]).repeat(lists.sizes)
            others *= np.divide(1 - picks, total, np.ones(lists.rows), where=total > 1 - picks)
        return self.sign * np.where(contest.is_picked, picks, others)

    def reaches(self, values: np.ndarray, least: float) -> np.ndarray:
        """Which values are as good as `least`."""
        return self.sign * values >= self.sign * least

    def _contest(self, lists: Lists, scores: np.ndarray, answers: Answers | None) -> "_Contest":
        if not self.is_probability:
            return _Contest(lists, scores, None)
        return _Contest(lists, scores, answers_of(lists) if answers is None else answers)

    def _sums(self, contest: "_Contest") -> np.ndarray:
        trusted, own, added = contest.of_picks(self.columns)
        count, sizes = len(contest.lists), contest.lists.sizes
        # A row agrees with itself, so agreement runs high in lists shorter than those of the fit.
        of_added = (self.pick(added, count) - self.pick.intercept) * (sizes / self.size).clip(max=1)
        return self.pick({**trusted, **own}, count) + of_added

    def _values(self, contest: "_Contest", sums: np.ndarray, rows: np.ndarray) -> np.ndarray:
        values = sigmoid(sums) if self.is_probability else sums.clip(*self.bounds)
        return values * (contest.votes[rows] > 0) if self.one_is_right else values

    def _fitted_to_others(self, contest: "_Contest", totals: np.ndarray) -> Regression | None:
        rows = contest.rivals(_MOST_ROWS)
        if not len(rows):
            return None
        evidence = contest.of_others(rows, self._sums(contest))
        metric, statistics = contest.lists.metric, contest.lists.statistics[rows]
        targets, weights = _own_scores(metric, statistics, totals, self.is_probability)
        return Regression.fitted([{}, evidence], targets, weights, logistic=self.is_probability)


def is_right_or_wrong(lists: Lists) -> bool:
    """Whether these judged lists' metric is the share of picks that are right."""
    metric, statistics = lists.metric, lists.statistics
    if scores_rankings(lists) or (metric.width, metric.size_column, metric.sign) != (2, 1, 1):
        return False
    return bool(np.isin(statistics[:, 0], (0, 1)).all() and (statistics[:, 1] == 1).all())


def votes_of(answers: Answers, groups: np.ndarray) -> np.ndarray:
    """For each row, how many of its list give its answer; 0 if it gives none."""
    return np.bincount(groups, answers.given, len(groups))[groups]


@dataclass(frozen=True)
class _Contest:
    """What some scores say of each list. Rows with equal answers stand together, as a group."""

    lists: Lists
    scores: np.ndarray
    answers: Answers | None  # None if every row stands alone

    @cached_property
    def picks(self) -> np.ndarray:
        return argmax(self.scores, self.lists.offsets)

    @cached_property
    def groups(self) -> np.ndarray:
        """For each row, the first of its group."""
        if self.answers is None:
            return np.arange(self.lists.rows)
        return self.answers.groups(self.lists.offsets)

    @cached_property
    def votes(self) -> np.ndarray:
        assert self.answers
        return votes_of(self.answers, self.groups)

    @cached_property
    def is_picked(self) -> np.ndarray:
        if self.answers is not None:
            return self.groups == self.groups[self.picks].repeat(self.lists.sizes)
        is_picked = np.zeros(self.lists.rows, bool)
        is_picked[self.picks] = True
        return is_picked

    @cached_property
    def spreads(self) -> np.ndarray:
        """Each pick's lead over the mean row of the other groups. Leads are measured in this, since
        the models of different folds, and the final one, need not share a scale."""
        starts, is_rival = self.lists.offsets[:-1], ~self.is_picked & (self.scores > -np.inf)
        sums = np.add.reduceat(np.where(is_rival, self.scores, 0), starts)
        counts = np.add.reduceat(is_rival, starts, dtype=np.int64)
        spreads = self.scores[self.picks] - sums / counts.clip(min=1)
        return np.where((counts > 0) & (spreads > 0), spreads, 1)

    def margins(self) -> np.ndarray:
        """Each pick's lead over the best row of another group: from 0 for a tie, to 1."""
        others = np.where(self.is_picked, -np.inf, self.scores)
        best = np.maximum.reduceat(others, self.lists.offsets[:-1])
        return (_lead(self.scores[self.picks], best) / self.spreads).clip(max=1)

    def has_one_right_answer(self) -> bool:
        right = np.flatnonzero(self.lists.statistics[:, 0])
        holders = owners(self.lists.offsets)[np.unique(self.groups[right])]
        return bool(self.votes[right].all() and np.diff(holders).all())

    def rivals(self, most: int) -> np.ndarray:
        """Some rows, each of which stands for a group that was not picked."""
        rows = spaced_sample(self.lists.offsets, most)[0]
        rows = rows[~self.is_picked[rows]]
        return rows if self.answers is None else rows[self.groups[rows] == rows]

    def of_picks(self, labels: Collection[str]) -> tuple[Columns, Columns, Columns]:
        """Evidence for each list: from the answers, from the rows' own features, and from the added
        ones."""
        lists, spans = self.lists, label_spans(self.lists.layout)
        own, added = dict[str, np.ndarray](), dict[str, np.ndarray]()
        columns = {f"feature {n}": lists.dense[:, spans[n].start] for n in labels if n in spans}
        for name, values in {"bytes": np.diff(lists.text.offsets), **columns}.items():
            family = added if PREFIX in name else own
            if self.answers is None:
                family[name] = np.arcsinh(values[self.picks])
                continue
            squashed = np.arcsinh(values)
            family[name] = lists.means(squashed * self.is_picked) / lists.means(self.is_picked)
            if family is own:  # What all the rows have in common may tell how hard the input is.
                family[f"mean {name}"] = lists.means(squashed)
        # A margin among graded rows tells little, and shifts with the lists' depth.
        return {} if self.answers is None else self._of_answers(), own, added

    def _of_answers(self) -> Columns:
        """Shares and margins shrink in short lists, so a fit to long lists serves those too."""
        lists, sizes = self.lists, self.lists.sizes
        return {
            "share": _log_odds(self.votes[self.picks], sizes),
            "margin": _MARGIN_RANGE * self.margins() * sizes / (sizes + 1),
            "answers": np.log(lists.means(self.groups == np.arange(lists.rows)) * sizes),
            "size": np.log(sizes),
        }

    def of_others(self, rows: np.ndarray, sums: np.ndarray) -> Columns:
        """Evidence for these rows. `sums` are the picks' values, before any sigmoid."""
        holders = self.lists.offsets.searchsorted(rows, "right") - 1
        evidence, scores = {"pick": sums[holders]}, self.scores[rows]
        if self.answers is not None:
            best = np.full(self.lists.rows, -np.inf)
            np.maximum.at(best, self.groups, self.scores)
            scores = best[self.groups[rows]]
            evidence["share"] = _log_odds(self.votes[rows], self.lists.sizes[holders])
        gaps = _lead(self.scores[self.picks][holders], scores) / self.spreads[holders]
        return evidence | {"gap": np.log1p(gaps.clip(max=_WIDEST_GAP))}


def scores_rankings(lists: Lists) -> bool:
    return any(isinstance(part, Ranked) for _, part, _ in lists.metric.terms())


def _lead(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """0 for a tie, also at −∞."""
    return np.subtract(ours, theirs, np.zeros(len(ours)), where=ours > theirs)


def _log_odds(votes: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Half a vote for and against (Jeffreys' prior) makes 4 of 4 less sure than 16 of 16."""
    return np.log((votes + 0.5) / (sizes - votes + 0.5))


def _usable_columns(lists: Lists, added: Collection[str]) -> tuple[str, ...]:
    named = [label for label, width in lists.layout.items() if label and width == 1]
    return tuple(n for n in named if n in added or not n.startswith(PREFIX))[:_MOST_COLUMNS]


def _own_scores(
    metric: BaseMetric, statistics: np.ndarray, totals: np.ndarray, is_probability: bool
) -> tuple[np.ndarray, np.ndarray]:
    """A score and a weight for each of `statistics`, whose weighted mean is the corpus score.

    It is the score of a corpus that would move the `totals` as this one entry does. For a mean or
    an error rate that is the entry's own score; for BLEU it is free of a short sentence's zeros.
    """
    sizes = statistics[:, metric.size_column].astype(float)
    weights = sizes / (sizes.mean() or 1)
    if is_probability:
        return statistics[:, 0].astype(float), weights
    whole = metric.score(totals)
    moves = (metric.score(totals + statistics) - whole) * (totals[metric.size_column] + sizes)
    return whole + np.divide(moves, sizes, np.zeros(len(sizes)), where=sizes > 0), weights


def _stacked(parts: Collection[Columns]) -> Columns:
    return {name: np.concatenate([part[name] for part in parts]) for name in next(iter(parts))}
