import math
from collections import Counter

import numpy as np
import pytest
from sacrebleu.metrics import BLEU, CHRF

import rerank
from rerank.features.pretrained.natural import natural


def annotated(texts, *features, source=None):
    lists = rerank.Lists.from_candidates(texts, [np.empty((len(own), 0)) for own in texts])
    return rerank.annotate(lists, feature=features, source=source)


def random_lists(seed, fewest_words=0):
    random = np.random.default_rng(seed)
    words = ["a", "b", "ab", "ü", "a~b", "x|y", "50%"]
    return [
        [" ".join(random.choice(words, random.integers(fewest_words, 12))) for _ in range(size)]
        for size in random.integers(2, 7, 6)
    ]


def test_a_worked_example():
    names = "length", "ratio", "repeats", "copied", "rank"
    lists = annotated([["the cat the Hund the", ""], ["a"]], *names, source=["der Hund", ""])
    assert list(lists.layout)[1:] == [f"rerank:{name}" for name in names]
    assert lists.dense.tolist() == [[5, 2.5, 2, 1, 0], [0, 0, 0, 0, math.log(2)], [1, 1, 0, 0, 0]]


@pytest.mark.parametrize("seed", range(5))
def test_consensus_is_the_metric_of_the_mean_statistics_over_all_pairs(seed):
    texts, expected = random_lists(seed, fewest_words=6), []
    metrics = BLEU(tokenize="none", force=True), CHRF()
    for own in texts:
        for row, text in enumerate(own):
            others = own[:row] + own[row + 1 :]
            words, letters = (
                np.mean(m._extract_corpus_statistics([text] * len(others), [others]), axis=0)
                for m in metrics
            )
            lengths = (
                round(length * len(others)) for length in words[:2]
            )  # Only their ratio counts.
            bleu = BLEU.compute_bleu(words[2:6], words[6:], *lengths, smooth_method="add-k")
            expected.append([bleu.score, metrics[1]._compute_score_from_stats(letters).score])
    assert annotated(texts, "consensus").dense == pytest.approx(np.array(expected))


def test_consensus_alone_decodes_without_a_model():
    texts = [["x y z w", "a b c d", "a b c d e", "a b c e"], ["alone"], ["", ""]]
    lists = rerank.Lists.from_candidates(texts, [np.ones((len(own), 1)) for own in texts])
    assert rerank.apply(None, lists, feature="consensus-bleu") == ["a b c d", "alone", ""]
    scores = rerank.evaluate(lists, [["a b c d", "alone", ""]], feature="consensus-bleu")
    assert scores["consensus-bleu"].score == pytest.approx(100)


@pytest.mark.parametrize("orders", [1, 2, 3])
def test_ngrams_match_a_counter(orders):
    texts = random_lists(orders)
    sparse = annotated(texts, f"ngrams:{orders}").sparse
    spelling = {"a~b": "a%7Eb", "x|y": "x%7Cy", "50%": "50%25"}
    for row, text in enumerate(text for own in texts for text in own):
        words = ["<s>", *(spelling.get(word, word) for word in text.split()), "</s>"]
        expected = Counter(words[1:-1])
        for order in range(2, orders + 1):
            expected.update("~".join(words[i : i + order]) for i in range(len(words) - order + 1))
        own = slice(*sparse.offsets[row : row + 2])
        found = zip(sparse.columns[own], sparse.values[own], strict=True)
        assert {sparse.names[c].partition("_")[2]: value for c, value in found} == expected


def test_natural_text():
    lines = ["it &apos;s &quot; fine &quot; , i think . go !", "I'M HERE AND I WAIT", "see NASA ."]
    expected = ['It\'s "fine", I think. Go!', "I'm here and I wait", "see NASA."]
    assert natural(lines, "en") == expected
