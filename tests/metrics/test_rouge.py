"""ROUGE, against rouge-score on ASCII text and against worked examples on other scripts."""

import numpy as np
import pytest
from rouge_score.rouge_scorer import RougeScorer

import rerank
from helpers import made_up
from rerank import RerankError

NAMES = "rouge1", "rouge2", "rougeL"
WORDS = ["the", "The", "cats", "cat's", "running", "runs,", "dying", "skies", "U.S.", "3.5"]
WORDS += ["well-known", "a_b", "--", "was", "news\n"]


def lines(random, count, most=12):
    return [" ".join(random.choice(WORDS, random.integers(most))) for _ in range(count)]


def score(row, reference, metric, **options):
    return rerank.evaluate([[row]], [[reference]], metric=metric, **options)["first-best"].score


@pytest.mark.parametrize("stem", [False, True])
@pytest.mark.parametrize("references", [1, 3])
@pytest.mark.parametrize("name", NAMES)
def test_each_row_scores_as_in_rouge_score(name, references, stem):
    random, peer = np.random.default_rng(references), RougeScorer([name], use_stemmer=stem)
    rows = [lines(random, 4) for _ in range(40)]
    wanted = [["news", *lines(random, 39)] for _ in range(references)]
    wanted[0] = [f"{line} cats" for line in wanted[0]]
    expected = [
        100 * peer.score_multi(targets, row)[name].fmeasure
        for own, *targets in zip(rows, *wanted, strict=True)
        for row in own
    ]
    lists = rerank.judge(rows, wanted, metric=name, stem=stem)
    assert lists.metric.score(lists.statistics) == pytest.approx(expected)


@pytest.mark.parametrize("stem", [False, True])
@pytest.mark.parametrize("name", NAMES)
def test_agreement_is_the_mean_of_rouge_scores_pairs(name, stem):
    random, peer = np.random.default_rng(0), RougeScorer([name], use_stemmer=stem)
    rows = [lines(random, size, most) for size, most in ((1, 5), (7, 3), (5, 90))]
    expected = [
        np.mean([100 * peer.score(other, row)[name].fmeasure for other in own])
        for own in rows
        for row in own
    ]
    scores = rerank.rank(None, rows, feature=f"mbr:{name}", stem=stem).scores
    assert scores == pytest.approx(expected)


@pytest.mark.parametrize(
    ("row", "reference", "expected"),
    [
        ("Кошка спит.", "кошка ест", 50),
        ("Müller lächelt", "Möller lächelt", 50),  # Not "m", "ller", "l", "chelt"
        ("cafe\u0301", "café", 100),
        ("बिल्ली सोती है।", "बिल्ली खाती है", 200 / 3),  # Vowel signs stay in their words.
        ("我喜欢猫。", "我喜欢狗", 75),
        ("GPT4を使う", "gpt4を見る", 50),
        ("กินข้าว", "กินน้ำ", 400 / 9),  # กิ น ข้ า ว, and กิ น น้ ำ
    ],
)
def test_other_scripts_keep_their_words(row, reference, expected):
    assert score(row, reference, "rouge1") == pytest.approx(expected)


def test_rows_of_several_scripts_keep_their_places():
    lists = rerank.judge([["A b", "É b", "c", "é, B!"]], [["é b"]], metric="rouge1")
    assert lists.metric.score(lists.statistics).tolist() == [50, 100, 0, 100]


def test_a_mix_is_the_sum():
    assert score("a b c d", "a b d c", "rouge1+rouge2") == pytest.approx(100 + 100 / 3)
    assert score("a b c d", "a b d c", "rougeL") == 75


@pytest.mark.parametrize("metric", ["rougeL", "rouge1+rouge2"])
def test_a_model_remembers_stemming(metric):
    lists, references = made_up()
    model = rerank.train(lists, references, metric=metric, stem=True, quiet=True).model
    scores = rerank.evaluate(lists, references, model, samples=0)
    assert "|case:lc|tok:rouge|stem:yes|" in scores.signature
    assert scores["model"].score > scores["first-best"].score + 5


def test_stemming_is_only_for_rouge():
    with pytest.raises(RerankError, match="stem is only for ROUGE"):
        score("a", "a", "bleu", stem=True)
