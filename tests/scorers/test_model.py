import json

import numpy as np
import pytest

import rerank
from rerank import Lists, Model, RerankError, Weights
from rerank.scorers.linear import Linear

# Saved in format version 1. It must open, and score the same, in every later release.
VERSION_1 = {
    "format_version": 1,
    "dense": {"F": [2.0]},
    "sparse": {"s_a": 0.5},
    "sharpness": 4.0,
    "about": {},
    "anchors": {"weights": [1], "transform": [[1]], "centre": [0], "whitening": [[0.5]]},
    "network": {"row": [[1]], "context": [[1]], "bias": [0], "output": [4]},
    "distilled": {"dense": {"F": [1.0]}, "sparse": {}},
}
LISTS = Lists.from_candidates([["a", "b"]], [[[1], [2]]], ["F"], [[{"s_a": 2, "s_b": 9}, {}]])


def test_version_1_opens_and_saves_again(write, tmp_path):
    Model.load(write("model.json", json.dumps(VERSION_1)).parent).save(tmp_path / "copy")
    assert Model.load(tmp_path / "copy").scores(LISTS) == pytest.approx([3, 4 + np.tanh(1)])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format_version": 99}, "upgrade rerank"),
        ({"dense": {"F": "x"}}, "Expected `array`"),
        ({"dense": {"F": [1, 2]}}, "does not fit"),
        ({"anchors": None}, "cannot load"),
    ],
)
def test_damaged_models(write, change, cause):
    with pytest.raises(RerankError, match=cause):
        Model.load(write("model.json", json.dumps(VERSION_1 | change)))


def test_features_match_by_name():
    lists = Lists.from_candidates([["a"]], [[[1, 2, 3]]], {"A": 1, "B": 2}, [[{"my_lm": 4}]])
    assert Model.of(Weights({"B": [10, 100], "my_lm": [1000], "A": [1]})).scores(lists) == [4321]
    with pytest.raises(RerankError, match="only in the model: C; only in the lists: A"):
        Model.of(Weights({"B": [1, 1], "C": [1]})).scores(lists)


def test_max_translation_sums_derivations():
    lists, model = Lists.from_candidates([["a", "b", "b"]], [[[1], [0.6], [0.6]]], ["F"]), {"F": 1}
    assert rerank.apply(model, lists) == ["a"]
    assert rerank.apply(model, lists, decode="max-translation") == ["b"]
    a, b, _ = np.exp(Model.of(Weights.of(model)).scores(lists, "max-translation"))
    assert b / (a + b) == pytest.approx(0.572766)
    assert rerank.apply(Model(Linear(Weights.of(model), 9)), lists, decode="max-translation") == [
        "a"
    ]
