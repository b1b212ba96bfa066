"""Finding domains without labels, and building the router that recognises them."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
from sklearn.naive_bayes import MultinomialNB
from sklearn.preprocessing import StandardScaler, normalize
from sklearn.utils.extmath import randomized_svd

from rerank.scorers import ANY_WORD, Router, terms_of

_TOPICS = 20
_SMOOTHING = 0.1


@dataclass(frozen=True)
class TermCounts:
    terms: np.ndarray
    counts: Any  # Sparse [sentences, terms]

    @classmethod
    def of(cls, sentences: Sequence[str], terms: Sequence[str] | None = None) -> "TermCounts":
        vectorizer = CountVectorizer(analyzer=terms_of, vocabulary=terms)
        counts = vectorizer.fit_transform(sentences)
        return cls(vectorizer.get_feature_names_out(), counts)

    def common(self, sentences: np.ndarray) -> "TermCounts":
        """These sentences' counts, of the terms that more than one of them has."""
        counts = self.counts[sentences]
        kept = (counts.getnnz(axis=0) >= min(2, len(sentences))) & (self.terms != ANY_WORD)
        return TermCounts(self.terms[kept], counts[:, kept])

    def topics(self) -> np.ndarray:
        """[terms, topics]: latent semantic analysis, as a map from counts."""
        tfidf = TfidfTransformer().fit(self.counts)
        count = min(_TOPICS, *self.counts.shape)
        return (
            tfidf.idf_[:, None]
            * randomized_svd(tfidf.transform(self.counts), count, random_state=0)[2].T
        )

    def bayes_router(self, labels: np.ndarray) -> Router:
        bayes = MultinomialNB(alpha=_SMOOTHING).fit(self.counts, labels)
        return Router(
            bayes.classes_.tolist(), self.terms.tolist(), bayes.feature_log_prob_.T, "bayes"
        )


class ProfileClusterer:
    """Clusters by a sentence's words, and by the features of its translation. Only the words are
    known before decoding, so naive Bayes then learns to tell the clusters from those alone."""

    def __init__(self, sentences: Sequence[str], profiles: np.ndarray) -> None:
        self.counts = TermCounts.of(sentences)
        common = self.counts.common(np.arange(len(sentences)))
        topics = common.counts @ common.topics()
        self.vectors = np.hstack(
            [normalize(topics), normalize(StandardScaler().fit_transform(profiles))]
        )

    def router(self, sentences: np.ndarray, count: int, seed: int) -> Router:
        labels = cosine_kmeans(self.vectors[sentences], count, seed).labels_
        return self.counts.common(sentences).bayes_router(np.array(cluster_names(count))[labels])


def cosine_kmeans(vectors: np.ndarray, count: int, seed: int) -> Any:
    """On unit vectors, Euclidean distance ranks as the cosine does."""
    with warnings.catch_warnings(
        action="ignore", category=ConvergenceWarning
    ):  # Fewer distinct points
        return KMeans(count, n_init=4, random_state=seed % 2**32).fit(normalize(vectors))


def cluster_names(count: int) -> list[str]:
    return [f"cluster{number}" for number in range(1, count + 1)]
