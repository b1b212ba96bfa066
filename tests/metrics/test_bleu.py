import random
import sys

import numpy as np
import pytest
import torch
from sacrebleu.metrics import BLEU

from helpers import with_missing
from rerank import Lists
from rerank.data.texts import Texts
from rerank.metrics.bleu import Bleu, bleu

WORDS = [
    "a",
    "b",
    "c",
    "The",
    "the",
    "5.",
    "3,5",
    "é",
    "ΟΣ",
    "猫犬",
    "it's",
    "&amp;",
    "1-2",
    "(x),",
    ".",
]
SPACES = [" "] * 20 + ["  ", "\t", "\u00a0", "\u2028", ""]
A, B = [4, 4, 3, 3, 2, 2, 1, 1, 5], [4, 5, 2, 4, 1, 3, 0, 2, 5]


def sentence(generator):
    return "".join(
        generator.choice(WORDS) + generator.choice(SPACES) for _ in range(generator.randrange(12))
    )


def statistics(metric, hypotheses, references):
    lists = Lists.from_rows(np.arange(len(hypotheses)), Texts.of(hypotheses))
    return metric.statistics(lists, [Texts.of(lines) for lines in references])


@pytest.mark.parametrize("tokenize", ["none", "13a", "intl", "char", "zh"])
@pytest.mark.parametrize(("references", "lowercase"), [(1, False), (3, True)])
def test_agrees_with_sacrebleu(tokenize, references, lowercase):
    generator = random.Random(references)
    hypotheses, *streams = [
        [sentence(generator) for _ in range(300)] for _ in range(references + 1)
    ]
    ours, theirs = Bleu(tokenize, lowercase), BLEU(lowercase, force=True, tokenize=tokenize)
    rows = statistics(ours, hypotheses, streams)
    assert ours.score(rows.sum(0)) == pytest.approx(
        theirs.corpus_score(hypotheses, with_missing(streams)).score, abs=1e-9
    )
    for row, hypothesis, *own in zip(rows, hypotheses, *streams, strict=True):
        expected = theirs.corpus_score([hypothesis], with_missing([[line] for line in own]))
        assert row.tolist() == [
            *np.ravel([expected.counts, expected.totals], "F"),
            expected.ref_len,
        ]
        assert ours.score(row) == pytest.approx(expected.score, abs=1e-9)


def test_words_split_where_python_splits():
    lines = [
        f"a{chr(code)}b" for code in range(sys.maxunicode // 16) if not 0xD800 <= code < 0xE000
    ]
    lengths = statistics(Bleu(), lines, [["a"] * len(lines)])[:, Bleu.length_column]
    assert lengths.tolist() == [len(line.split()) for line in lines]


@pytest.mark.parametrize(("added", "expected"), [(0, [100, 53.7285]), (2, [67.0320, 45.4802])])
def test_a_background_smooths(added, expected):
    """Adding one to each count is BLEU+1; the brevity penalty is smoothed along with it."""
    background = np.array([[1.0] * 8 + [added]])
    scores = Bleu().scores_with(np.array([A, B], np.float32), np.array([0, 2]), background)
    assert scores == pytest.approx(expected, abs=1e-4)


def test_formula_is_differentiable():
    totals = torch.tensor(np.add(A, B), dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: bleu(x, 0.01), totals)
