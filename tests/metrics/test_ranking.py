"""Metrics of rankings and of answers, against the libraries that define them."""

import ir_measures
import jiwer
import numpy as np
import pytest
from sklearn.metrics import accuracy_score

import rerank

MEASURES = {
    "ndcg@10": "nDCG@10",
    "ndcg@3": "nDCG@3",
    "map": "AP",
    "map@5": "AP@5",
    "mrr": "RR",
    "mrr@10": "RR@10",
    "mrr@2": "RR@2",
    "precision@5": "P@5",
    "recall@5": "R@5",
}


def expected(qrels, run, level):
    measures = list(map(ir_measures.parse_measure, MEASURES.values()))
    measures = [measure if measure.NAME == "nDCG" else measure(rel=level) for measure in measures]
    files = ir_measures.read_trec_qrels(str(qrels)), ir_measures.read_trec_run(str(run))
    scores = ir_measures.calc_aggregate(measures, *files)
    return pytest.approx([scores[measure] for measure in measures])


@pytest.mark.parametrize(("seed", "level"), [(0, 1), (1, 1), (2, 2), (3, 3)])
def test_runs_score_as_in_ir_measures(write, seed, level):
    """With tied scores, unjudged documents and queries, and queries that a run lacks."""
    random = np.random.default_rng(seed)

    def pairs(queries):
        return [(q, d) for q in queries for d in random.permutation(30)[: random.integers(1, 20)]]

    qrels = write(
        "qrels", "".join(f"q{q} 0 d{d} {random.integers(4)}\n" for q, d in pairs(range(8)))
    )
    runs = {
        name: write(
            name, "".join(f"q{q} Q0 d{d} 1 {random.integers(9)} x\n" for q, d in pairs(own))
        )
        for name, own in (("a", range(1, 10)), ("b", range(1, 6)))
    }

    def scored(paths, system):
        options = {"qrels": qrels, "relevance_level": level, "samples": 0}
        scores = rerank.evaluate(paths, metric=list(MEASURES), **options)
        return [each[system].score for each in (scores, *scores.other_metrics)]

    assert scored(runs["a"], "first-best") == expected(qrels, runs["a"], level)
    for name, run in runs.items():
        assert scored([*runs.values()], name) == expected(qrels, run, level)
    for rule in ("fusion", "rrf"):
        fused = rerank.apply(None, [*runs.values()], feature=rule, output="trec")
        assert scored([*runs.values()], rule) == expected(
            qrels, write(rule, "\n".join(fused)), level
        )


def test_a_model_remembers_the_relevance_level():
    grades = [[1, 2, 0]] * 40
    lists = rerank.Lists.from_candidates([["a", "b", "c"]] * 40, grades, ["x"], gains=grades)
    model = rerank.train(lists, metric="mrr", relevance_level=2, quiet=True).model
    scores = rerank.evaluate(lists, None, model, samples=0)
    assert scores.signature.startswith("MRR|rel:2|")
    assert (scores["first-best"].score, scores["model"].score) == (0.5, 1)
    with pytest.raises(rerank.RerankError, match="relevance_level is only for MAP"):
        rerank.evaluate(lists, metric="ndcg", relevance_level=2)


def random_lines(random, words, most):
    return [" ".join(random.choice(words, random.integers(1, most))) for _ in range(40)]


@pytest.mark.parametrize("seed", range(3))
def test_accuracy_is_scikit_learns(seed):
    random = np.random.default_rng(seed)
    given, wanted = (random_lines(random, ["A", "a", "4"], 3) for _ in range(2))
    scores = rerank.evaluate(
        [[f" {text}"] for text in given], [wanted], metric="accuracy", answer="none"
    )
    assert scores["first-best"].score == pytest.approx(100 * accuracy_score(wanted, given))


@pytest.mark.parametrize("seed", range(3))
def test_normalised_wer_is_jiwers(seed):
    random, words = (
        np.random.default_rng(seed),
        ["It's", "its", "Été,", "été", "“go”", "go!", "a-b"],
    )
    given, wanted = (random_lines(random, words, 8) for _ in range(2))
    plain = jiwer.Compose([jiwer.ToLowerCase(), jiwer.RemovePunctuation()])
    scores = rerank.evaluate([[text] for text in given], [wanted], metric="wer", normalise=True)
    assert scores["first-best"].score == pytest.approx(100 * jiwer.wer(plain(wanted), plain(given)))
