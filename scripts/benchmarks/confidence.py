"""Whether a model knows when it is right, and whether it still works on fewer samples."""

import json
from collections.abc import Iterator
from itertools import compress
from typing import Any

import numpy as np

import rerank
from benchmarks.harness import Bench, print_table
from rerank.evaluation.scores import Evaluation
from rerank.formats.files import read_lines

Records = list[dict[str, Any]]

_FOLDS, _SHUFFLES, _FEWER = 5, 3, 4


def confidence(bench: Bench) -> None:
    records = list(map(json.loads, read_lines(bench.data / "votes/gpqa.jsonl.gz")))
    folds = list(_trained_folds(records))
    fewer = [(model, _fewer(list(compress(records, held)))) for model, held in folds]
    zeroeval = bench.data / "zeroeval"
    trained = rerank.train(zeroeval / "dev", quiet=True).model
    tests = {
        "`votes`, in random folds": [
            _evaluated(list(compress(records, held)), model) for model, held in folds
        ],
        f"The same models on {_FEWER} samples": [_evaluated(own, model) for model, own in fewer],
        "`zeroeval`, test": [_evaluated(zeroeval / "test", trained)],
    }
    header = "Held out", "Brier, the vote's share", "Brier, the model", "Lower by"
    rows = ((name, *_calibration(parts)) for name, parts in tests.items())
    print_table("Confidence", (*header, "Mean confidence", "Accuracy"), rows)

    # [2, questions]: each one's accuracy, as the mean over its draws and the shuffles
    right = np.zeros((2, len(records)))
    for (model, own), (_, held) in zip(fewer, folds, strict=True):
        labels = np.arange(held.sum()).repeat(len(own) // held.sum()).astype(str).tolist()
        scores = _evaluated(own, model, domains=labels).domains
        questions = [scores[str(number)] for number in range(held.sum())]
        for row, name in enumerate(("vote", "model")):
            right[row, held] += [question[name].score / _SHUFFLES for question in questions]
    gaps = right[1] - right[0]
    figures = *right.mean(axis=1), gaps.mean(), gaps.std(ddof=1) / np.sqrt(len(gaps))
    print_table(
        f"Trained on 16 samples of each system, applied to {_FEWER}",
        ("Vote", "Model", "Gain", "Its standard error"),
        [[f"{figure:.1f}" for figure in figures]],
    )


def _trained_folds(records: Records) -> Iterator[tuple[rerank.Model, np.ndarray]]:
    """Each model, and which records it has not seen."""
    for seed in range(_SHUFFLES):
        folds = np.random.default_rng(seed).permutation(len(records)) % _FOLDS
        for fold in range(_FOLDS):
            kept = list(compress(records, folds != fold))
            yield rerank.train(kept, quiet=True).model, folds == fold


def _fewer(records: Records) -> Records:
    """Each record's samples, dealt out to several records with a few of each system."""
    dealt = []
    for record in records:
        by_system: dict[str, list] = {}
        for row in record["candidates"]:
            by_system.setdefault(row["system"], []).append(row)
        for start in range(0, min(map(len, by_system.values())), _FEWER):
            rows = [row for own in by_system.values() for row in own[start : start + _FEWER]]
            dealt.append({"reference": record["reference"], "candidates": rows})
    return dealt


def _evaluated(lists: object, model: rerank.Model, **options: Any) -> Evaluation:
    return rerank.evaluate(lists, None, model, samples=0, sample_curve=False, **options)


def _calibration(parts: list[Evaluation]) -> list[str]:
    def mean(name: str, figure: str) -> float:
        values = [getattr(part.calibration[name], figure) for part in parts]
        return float(np.average(values, weights=[part.sentences for part in parts]))

    vote, model = mean("vote", "brier"), mean("model", "brier")
    shares = 1 - model / vote, mean("model", "mean_confidence"), mean("model", "accuracy")
    return [f"{vote:.3f}", f"{model:.3f}", *(f"{share:.1%}" for share in shares)]
