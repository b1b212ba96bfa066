"""The clusters of Sennrich, Schwenk and Aransa 2013: a sentence is its cross-entropies under one
language model for each component corpus."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, pairwise

import numpy as np

from rerank.scorers import ANY_WORD, END, START, Router
from rerank.training.fitters.domains.clustering import cluster_names, cosine_kmeans, unit_rows

_UNKNOWN_WORDS = 100_000  # How many words share the probability of an unseen one


class EntropyClusterer:
    def __init__(self, sentences: Sequence[str], corpora: Sequence[Sequence[str]]) -> None:
        models = [bigram_model(corpus) for corpus in corpora]
        terms = sorted(set().union(*models))
        matrix = -np.array([[model.get(term, 0.0) for term in terms] for model in models]).T
        self.entropies = Router([], terms, matrix, "entropy")
        self.vectors = self.entropies.logits(sentences)

    def router(self, sentences: np.ndarray, count: int, seed: int) -> Router:
        centroids = unit_rows(cosine_kmeans(self.vectors[sentences], count, seed)[1])
        return replace(
            self.entropies, names=cluster_names(count), matrix=self.entropies.matrix @ centroids.T
        )


def bigram_model(corpus: Sequence[str]) -> dict[str, float]:
    """A Witten-Bell bigram model, as a weight for each term: summed over a sentence's terms, they
    give its log-probability.

    log p(w | v) = log(γ_v · p(w)) + log(1 + α_vw / (γ_v · p(w))), whose last part is 0 for an
    unseen pair.
    """
    sentences = [[START, *line.lower().split(), END] for line in corpus]
    bigrams = Counter(chain.from_iterable(map(pairwise, sentences)))
    unigrams = Counter(word for words in sentences for word in words[1:])
    unseen = len(unigrams) / (len(unigrams) + unigrams.total())
    floor = unseen / _UNKNOWN_WORDS
    probability = {
        word: floor + (1 - unseen) * n / unigrams.total() for word, n in unigrams.items()
    }

    weights = defaultdict(float, {word: math.log(p / floor) for word, p in probability.items()})
    weights[ANY_WORD] = math.log(floor)
    kinds = Counter(context for context, _ in bigrams)  # How many different words follow each
    tokens = Counter(word for words in sentences for word in words[:-1])
    for context, count in kinds.items():
        # Each sentence has one start and one end, and the start is not a term.
        weights[END if context == START else context] += math.log(count / (count + tokens[context]))
    for (context, word), count in bigrams.items():
        weights[f"{context} {word}"] = math.log1p(count / (kinds[context] * probability[word]))
    return weights
