from dataclasses import replace

import numpy as np
import pytest

import rerank
from helpers import corrupted
from rerank.data import Dataset
from rerank.settings import Settings
from rerank.training.methods.method import for_lists


def decoded(write, columns):
    """40 lists in Moses's format, whose rows each have one of `columns` sparse features."""
    random, lines, references = np.random.default_rng(0), [], []
    for number in range(40):
        reference, texts = corrupted(random, errors := random.integers(0, 7, 6))
        references.append(reference)
        for text, score in zip(texts, random.normal(-errors), strict=True):
            lines.append(
                f"{number} ||| {text} ||| A= {score} w_{random.integers(columns)}= 1 ||| 0\n"
            )
    return write("lists", "".join(lines)), [references]


@pytest.mark.parametrize(
    ("columns", "options", "method"),
    [
        (200, {}, "relative-margin"),
        (5, {}, "expected-gain"),
        (200, {"penalty": 1}, "expected-gain"),
        (200, {"method": "expected-gain"}, "expected-gain"),
        (5, {"feature": "ngrams:1"}, "expected-gain"),
    ],
)
def test_a_decoder_with_many_sparse_features_has_its_own_default(columns, options, method, write):
    data, options = decoded(write, columns), options | {"init": {"A": [-1.0]}}
    result, named = (rerank.train(*data, **options | own) for own in ({}, {"method": method}))
    assert result.model.about["method"] == method
    assert result.history == named.history
    assert ("spread" in result.history[0]) == (method == "relative-margin")


def test_lists_in_several_shards_keep_the_method_that_can_take_them(write):
    whole = Dataset.of(rerank.read_lists(decoded(write, 200)[0]))
    assert for_lists(Settings(), whole).method == "relative-margin"
    assert for_lists(Settings(), replace(whole, shards=2 * whole.shards)).method == "auto"
