"""A vote on every word, as in ROVER (Fiscus 1997). It needs no model and no references."""

import numpy as np

from rerank.compose.composition import Composition
from rerank.compose.ranked import Ranked
from rerank.compose.trust import Bags, row_weights
from rerank.data import Lists
from rerank.metrics.normalisation import Normalisation

# The paper's best for voting by the highest confidence: how much the votes count beside that, and
# the confidence in having no word.
_VOTES_SHARE, _NULL_CONFIDENCE = 0.7, 0.6
_FULLNESS = 0.7  # Below 1, so that a word of its own never helps a row to the top
_TIE = 1e-9  # Which goes to the top row


def word_vote(
    lists: Lists, scores: np.ndarray | None, normalisation: Normalisation, weighs_voters: bool
) -> tuple[np.ndarray, Composition]:
    """The rows' scores, and the texts. Without `scores`, the most typical row is the top one."""
    bags = Bags.of(lists, normalisation)
    weights = row_weights(lists, bags)[0] if weighs_voters else np.ones(lists.rows)
    ranking = _as_top_rows(bags, weights) if scores is None else scores

    def vote(block: Lists, rows: slice) -> Composition:
        ranked = Ranked.of(block, ranking[rows], normalisation)
        places = ranked.places(ranked.single_words())
        votes = places.votes(weights[rows][ranked.order])
        if (confidences := ranked.confidences(places)) is not None:
            highest = places.highest(np.nan_to_num(confidences, nan=_NULL_CONFIDENCE))
            votes = _VOTES_SHARE * votes + (1 - _VOTES_SHARE) * highest
        votes[places.offsets[:-1]] += _TIE
        return Composition.of(ranked, places, places.winners(votes))

    return ranking, Composition.in_blocks(lists, vote)


def _as_top_rows(bags: Bags, weights: np.ndarray) -> np.ndarray:
    """Typical rows, and of those the fuller. A top row's spare words are voted out one by one, but
    rows must agree on a whole phrase to fill one of its gaps."""
    sizes, lengths = np.bincount(bags.lists), np.bincount(bags.rows, bags.counts, len(weights))
    lone_word = (1 - 2 / sizes).clip(min=0)[bags.lists]  # What one that no other row has costs
    return (_FULLNESS * lone_word * lengths - bags.distances(weights)).round(9)
