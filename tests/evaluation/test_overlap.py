import json

import numpy as np
import pytest

import rerank
from helpers import DEV, TEST
from rerank import Lists
from rerank.evaluation.overlap import covered, fingerprint, identities
from rerank.metrics import judge
from rerank.metrics.accuracy import Accuracy
from rerank.metrics.bleu import Bleu


def share(trained, tested):
    saved = json.loads(json.dumps(fingerprint(identities(trained))))
    return covered(saved, identities(tested))


def votes(seed, lists, rows):
    random = np.random.default_rng(seed)
    texts = random.choice(["A", "B", "C"], (lists, rows), p=[0.8, 0.1, 0.1]).tolist()
    return judge(Lists.from_candidates(texts), [["A"] * lists], Accuracy())


def test_translations_are_known_by_their_references():
    dev, test = (judge(rerank.read_lists(nbest), ref, Bleu()) for nbest, ref in (DEV, TEST))
    assert (share(dev, dev), share(dev, test)) == (1, 0)
    assert share(dev, dev[100:150].renumbered()) == 1
    assert share(dev[:75], dev) == pytest.approx(0.25, abs=0.02)
    assert share(dev, dev.take(dev.offsets[:-1])) > 0.9


@pytest.mark.parametrize("rows", [2, 5, 12, 60])
@pytest.mark.parametrize("lists", [10, 40, 400])
def test_equal_votes_on_other_questions_are_no_overlap(lists, rows):
    shares = [share(votes(seed, lists, rows), votes(seed + 50, lists, rows)) for seed in range(20)]
    assert np.count_nonzero(shares) <= 1
    assert share(votes(0, lists, rows), votes(0, lists, rows)) == 1


def test_a_sample_stands_for_many_lists():
    lists = votes(0, 8000, 60)
    assert len(json.dumps(fingerprint(identities(lists)))) < 6000
    assert share(lists[:6000], lists[4000:]) == pytest.approx(0.5, abs=0.06)


def test_added_features_and_the_kind_of_a_column_do_not_count():
    random = np.random.default_rng(0)
    sparse = [[{"a": random.normal(), "b": random.normal()} for _ in range(3)] for _ in range(9)]
    lists = Lists.from_candidates([["x y"] * 3] * 9, sparse=sparse)
    annotated = rerank.annotate(lists.with_dense(["b"]), feature=["length", "ngrams"])
    assert identities(annotated).tolist() == identities(lists).tolist()
    assert len(set(identities(lists))) == 9
