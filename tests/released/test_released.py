"""What earlier releases saved still opens, with the same output.

`0.2.0/` was written by that release, in a folder called /srv/example, from made-up lists.
"""

import json
import shutil
from pathlib import Path

import pytest

import rerank
import toy_decoder
from rerank import Lists

SAVED = Path(__file__).parent / "0.2.0"
EXPECTED = json.loads((SAVED / "expected.json").read_text())


@pytest.fixture(autouse=True)
def saved(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(SAVED, tmp_path / "saved"))
    for path in [*Path().rglob("*.json"), *Path().rglob("*.yaml")]:
        path.write_text(path.read_text().replace("/srv/example", str(Path.cwd())))


@pytest.mark.parametrize("kind", sorted(path.name for path in (SAVED / "models").iterdir()))
def test_models_give_the_same_scores_and_can_be_saved_again(kind):
    inputs = Path("counts" if kind == "counts" else "")
    rerank.Model.load(f"models/{kind}").save("again")
    for model in (f"models/{kind}", "again"):
        scores = rerank.apply(model, inputs / "lists", source=inputs / "source", output="scores")
        assert list(map(float, scores[:80])) == pytest.approx(EXPECTED[kind], abs=2e-5)


@pytest.mark.parametrize(("name", "metric"), [("bleu", "bleu"), ("mixed", "bleu-0.5*ter")])
def test_stores_give_the_same_scores(name, metric):
    result = rerank.train(f"stores/{name}", metric=metric, init="models/linear")
    scores = [result.scores["training"][system].score for system in ("start", "oracle")]
    assert scores == pytest.approx(EXPECTED[f"store-{name}"], abs=1e-5)


@pytest.mark.parametrize("kind", ["linear", "mlp", "wer"])
def test_configs_repeat_their_runs(cli, kind):
    """The last has options that its method does not use."""
    before = rerank.apply(f"models/{kind}", "lists")
    cli("train", "--config", f"models/{kind}/config.yaml", "--overwrite")
    after = rerank.apply(f"models/{kind}", "lists")
    assert sum(map(str.__eq__, before, after)) >= 0.9 * len(before)


def test_a_tuning_run_resumes():
    def decode(source, weights):
        named = {name: values[0] for name, values in weights.dense.items()}
        beams = [toy_decoder.decode(line, named, 6) for line in source]
        texts = [[" ".join(row[1]) for row in beam] for beam in beams]
        features = [[row[2] for row in beam] for beam in beams]
        return Lists.from_candidates(texts, features, toy_decoder.DENSE)

    finished = [json.loads(Path(f"tuning/run/rounds/{n}/round.json").read_text()) for n in "12"]
    result = rerank.tune(
        decode, "tuning/source", "tuning/ref", init="tuning/weights", out="tuning/run", sample=10
    )
    assert [vars(done) for done in result.rounds[:2]] == [record["round"] for record in finished]
    assert result.rounds[-1].decoded > result.rounds[0].decoded + 20
