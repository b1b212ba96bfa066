"""The lists' own columns as logarithms and quantiles."""

import numpy as np
import pytest
from scipy.stats import rankdata

import rerank
from rerank import Lists, RerankError


@pytest.mark.parametrize("seed", range(3))
def test_transforms_follow_their_formulas(seed):
    random = np.random.default_rng(seed)
    values = [random.integers(-3, 4, (rows, 3)) ** 5 for rows in (2, 9, 30)]
    lists = Lists.from_candidates([["a"] * len(own) for own in values], values, {"x": 1, "LM": 2})
    names = [f"{kind}:{name}" for kind in ("log", "quantile") for name in ("x", "LM[0]", "LM[1]")]
    added, whole = rerank.annotate(lists, feature=names).dense[:, 3:], np.vstack(values)
    assert added[:, :3] == pytest.approx(np.sign(whole) * np.log(1 + abs(whole)))
    ranks = [(rankdata(own, axis=0) - 1) / (len(own) - 1) for own in values]
    assert added[:, 3:] == pytest.approx(np.vstack(ranks))


def test_in_svmlight_an_absent_value_is_zero(write):
    path = write("lists.svm", "1 qid:1 1:-2 2:5\n0 qid:1 2:1\n2 qid:1 1:9\n1 qid:2 2:3\n")
    assert rerank.rank(None, path, feature="quantile:1").scores.tolist() == [0, 0.5, 1, 0.5]
    model = {"rerank:log:2": 1.0, "rerank:log:7": 1.0, "1": 1.0}
    assert rerank.rank(model, path).scores == pytest.approx(
        np.log([6, 2, 1, 4]) + np.array([-2, 0, 9, 0])
    )


def test_an_unknown_column_is_refused():
    lists = Lists.from_candidates([["a", "b"]], [[1, 2]], ["reward"])
    with pytest.raises(RerankError, match="no score 'rewards', only reward"):
        rerank.annotate(lists, feature="log:rewards")
