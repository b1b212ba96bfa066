"""The user's own scorer, loss, metric and training loop."""

import json

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import rerank
from helpers import METHODS, Small, hidden_in_the_middle, made_up, sacrebleu
from rerank import Lists, RerankError, losses

PLUGINS = """
import torch

def words(text, references):
    return len(set(text.split()) & set(references[0].split()))

def hinge(scores, gains, *, mask):
    best = scores.gather(-1, gains.argmax(-1, keepdim=True))
    return ((scores - best + gains.amax(-1, keepdim=True) - gains).relu() * mask).sum(-1)

class Wrong(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))

    def forward(self, batch):
        return batch.pad(self.weight * torch.tensor([t.count("x") for t in batch.flat_texts]))
"""


def bleu(model, lists, references, **options):
    return sacrebleu(rerank.apply(model, lists, **options), *references)


def overlap(text, references):
    return len(set(text.split()) & set(references[0].split()))


class FScore(rerank.Metric):
    def statistics(self, text, references):
        return overlap(text, references), len(text.split()), len(references[0].split())

    def score(self, totals):
        matches, ours, theirs = totals
        if matches == 0:
            return 0
        return float(1.25 * matches / (ours + 0.25 * theirs))


@pytest.mark.parametrize("method", ["expected-gain", "perceptron", "ndcg"])
def test_a_module_learns_what_no_linear_model_can(method, tmp_path):
    data, unseen = (made_up(s, 300, (4, 14), hidden_in_the_middle, ["a", "b"]) for s in (0, 1))
    result = rerank.train(*data, method=method, scorer=Small())
    assert bleu(result.model, *unseen) > bleu(rerank.train(*data, search=False).model, *unseen) + 2
    assert result.history[-1].keys() >= {"loss", "train", "validation"}

    result.save(tmp_path)
    loaded = rerank.Model.load(tmp_path, scorer=Small())
    assert (loaded.scores(unseen[0]) == result.model.scores(unseen[0])).all()
    with pytest.raises(RerankError, match="needs your module python:Small, and runs no code"):
        rerank.apply(tmp_path, unseen[0])
    with pytest.raises(RerankError, match="does not fit the module"):
        rerank.Model.load(tmp_path, scorer=torch.nn.Linear(1, 1))
    rerank.train(*data).save(tmp_path, overwrite=True)
    assert not list(tmp_path.glob("*.safetensors"))


def test_a_saved_name_loads_no_code(tmp_path, write):
    rerank.train(*made_up(), scorer=Small, epochs=1).save(tmp_path)
    trap = write("trap.py", "raise SystemExit('ran')")
    saved = json.loads((tmp_path / "model.json").read_text()) | {"module": f"python:{trap}:x"}
    write("model.json", json.dumps(saved))
    with pytest.raises(RerankError, match="runs no code"):
        rerank.apply(tmp_path, made_up()[0])


def test_a_batch_holds_each_lists_own_texts_source_and_features():
    lists, references = made_up(lists=30, rows=(1, 6))
    features = dict(zip(lists.dense[:, 0].astype(np.float32).tolist(), lists.texts, strict=True))
    lines = dict(zip(lists.dense[:, 0].astype(np.float32).tolist(), lists.row_ids, strict=True))

    class Checking(Small):
        calls = 0

        def forward(self, batch):
            rows = zip(batch.dense[..., 0].tolist(), batch.texts, batch.source, strict=True)
            for values, texts, source in rows:
                assert texts == [features.get(value, "") for value in values]
                assert source == f"line {lines[values[0]]}"
            assert (batch.mask == (batch.dense[..., 0] != 0)).all()
            assert batch.scaled.sum(1).abs().max() < 1e-4
            self.calls += 1
            return super().forward(batch)

    module, source = Checking(), [f"line {number}" for number in range(30)]
    rerank.train(lists, references, scorer=module, source=source, epochs=1, cross_validate=2)
    assert module.calls > 10


def test_the_same_seed_repeats_a_module_and_leaves_the_generator_alone():
    data, before = made_up(), torch.get_rng_state()
    first, second = (rerank.train(*data, scorer=Small, epochs=2).history for _ in range(2))
    assert first == second
    assert (torch.get_rng_state() == before).all()


@pytest.mark.parametrize("method", ["expected-gain", "perceptron", "ndcg", "likelihood", "pro"])
def test_a_loss_takes_the_place_of_the_methods(method):
    def contrary(scores, gains, *, mask):
        return losses.expected_gain_loss(-scores, gains, mask=mask)

    options = {"method": method, "penalty": 1, "shrink": False, "fit_length": False}
    right, wrong = (
        rerank.train(*made_up(), loss=loss, **options).scores["training"]
        for loss in (losses.expected_gain_loss, contrary)
    )
    assert right["trained"].score > right["start"].score + 20
    assert wrong["trained"].score < wrong["start"].score


@pytest.mark.parametrize("loss", [losses.lambda_loss, losses.perceptron_loss, "approx-ndcg"])
def test_our_other_losses_train_under_the_default_method(loss):
    unseen = made_up(seed=1)
    assert bleu(rerank.train(*made_up(), loss=loss).model, *unseen) > bleu(
        {"good": 1, "bad": 0, "noise": 0}, *unseen
    )


@pytest.mark.parametrize("metric", [overlap, FScore()], ids=["function", "corpus"])
@pytest.mark.parametrize("method", METHODS)
def test_a_metric_trains_with_every_method(method, metric):
    (lists, [references]), unseen = made_up(lists=25), made_up(seed=1)
    result = rerank.train(lists, references, metric=metric, method=method, epochs=2)
    pairs = list(zip(rerank.apply(result.model, lists), references, strict=True))
    matches = sum(overlap(text, [reference]) for text, reference in pairs)
    expected = matches / 25 if metric is overlap else matches / (25 * 14)
    assert result.scores["training"]["trained"].score == pytest.approx(expected)
    assert bleu(result.model, *unseen) > bleu({"good": 1, "bad": 0, "noise": 0}, *unseen) - 3
    with pytest.raises(RerankError, match="is yours, so give it as metric"):
        rerank.evaluate(lists, references, result.model)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"metric": lambda text, references: 1 / 0}, "failed on .*ZeroDivisionError"),
        ({"metric": lambda text, references: float("nan")}, "finite number"),
        ({"loss": lambda scores, gains, *, mask: scores}, "for each list"),
        ({"loss": "lambda", "method": "mira"}, "takes no loss"),
        ({"scorer": Small, "method": "pro"}, "no module"),
        ({"scorer": "forest"}, "choose from linear, mlp"),
    ],
)
def test_mistakes_are_named(options, cause):
    with pytest.raises(RerankError, match=cause):
        rerank.train(*made_up(lists=12), **options)


def test_the_command_line_names_all_three(cli, write, tmp_path):
    (lists, [references]), plugins = made_up(lists=40), write("plugins.py", PLUGINS)
    rows = write(
        "rows",
        "".join(
            f"{i} ||| {t} ||| F= 0 ||| 0\n" for i, t in zip(lists.row_ids, lists.texts, strict=True)
        ),
    )
    named = {"scorer": "Wrong", "loss": "hinge", "metric": "words"}
    config = "".join(f"{key}: python:plugins.py:{name}\n" for key, name in named.items())
    files = "--nbest", rows, "--ref", write("ref", "\n".join(references))
    assert "Training improved" in cli(
        "train", "--config", write("c.yaml", config), *files, "--out", tmp_path / "m"
    )
    apply = "apply", "--model", tmp_path / "m", "--nbest", rows
    best = [min(one.texts, key=lambda text: text.count("x")) for one in lists]
    assert cli(*apply, "--scorer", f"python:{plugins}:Wrong").splitlines() == best
    assert "give it again as --scorer" in cli(*apply, fails=True)


def test_a_data_loader_serves_gains_and_statistics():
    lists, references = made_up(lists=10, rows=(1, 7))
    judged = rerank.judge(lists, references)
    assert [one.rows for one in judged] == lists.sizes.tolist()
    assert judged[-1].texts + judged[:1].texts == lists.texts[lists.offsets[-2] :] + lists[0].texts
    [batch] = DataLoader(
        judged, batch_size=11, sampler=[3, 3, *range(9)], collate_fn=rerank.collate
    )
    chosen = torch.where(batch.mask, batch.gains, -1).argmax(-1)
    totals = batch.statistics[torch.arange(11), chosen].sum(0)
    texts = [row[index] for row, index in zip(batch.texts, chosen, strict=True)]
    wanted = [references[0][number] for number in (3, 3, *range(9))]
    assert judged.metric.smooth_score(totals).item() == pytest.approx(sacrebleu(texts, wanted))


def test_rank_goes_by_the_order_given(write):
    text, cost = write("text", "b-2 z\na-1 p\nb-1 x\na-2 q\n"), write("cost", "1\n4\n2\n3\n")
    ranking = rerank.rank({"cost": -1}, text, scores=[cost])
    assert (ranking.best, ranking.texts) == ([0, 1], ["z", "q"])
    assert ranking.scores.tolist() == [-1, -4, -2, -3]
    lists = Lists.from_candidates([[], ["a", "b\nc"], []], [[], [[1], [2]], []], ["x"])
    assert rerank.rank({"x": 1}, lists).best == [-1, 1, -1]
    assert rerank.apply({"x": 1}, lists) == ["", "b\nc", ""]
