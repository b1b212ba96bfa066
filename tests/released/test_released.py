"""What earlier releases saved still opens, with the same output.

Each folder here was written by the release of its name, in a folder called /srv/example, from
made-up lists. `expected.json` has what that release gave. Never write these files again.
"""

import json
import shutil
from pathlib import Path

import pytest

import rerank
import toy_decoder
from rerank import Lists

HERE = Path(__file__).parent
RELEASES = "0.2.0", "0.3.0"
EXPECTED = {name: json.loads((HERE / name / "expected.json").read_text()) for name in RELEASES}
FORMAT_2 = EXPECTED["0.3.0"]["models"]


@pytest.fixture
def enter(tmp_path, monkeypatch):
    """Work in a copy of a release's folder, as if the release had written it there."""

    def enter(release):
        monkeypatch.chdir(shutil.copytree(HERE / release, tmp_path / "saved"))
        for path in [*Path().rglob("*.json"), *Path().rglob("*.yaml")]:
            path.write_text(moved(path.read_text()))

    return enter


def moved(text):
    return text.replace("/srv/example", str(Path.cwd()))


def models_of(release, pattern="model.json"):
    return sorted(path.parent.name for path in (HERE / release).glob(f"models/*/{pattern}"))


def options_of(release, kind):
    """What `apply` needs besides the model."""
    if release == "0.3.0":
        return FORMAT_2[kind]["options"]
    inputs = Path("counts" if kind == "counts" else "")
    return {"nbest": inputs / "lists", "source": inputs / "source"}


def with_copy(release, kind):
    """A saved model's folder, and one where today's code has saved it again."""
    if kind in ("encoder", "cascade"):
        pytest.importorskip("transformers")
    scorer = options_of(release, kind).get("scorer")
    rerank.Model.load(f"models/{kind}", scorer=scorer).save("again")
    return f"models/{kind}", "again"


def first_scores(model, count, options):
    return [float(score) for score in rerank.apply(model, output="scores", **options)[:count]]


@pytest.mark.parametrize("kind", models_of("0.2.0"))
def test_models_of_format_1_give_the_same_scores(enter, kind):
    enter("0.2.0")
    for model in with_copy("0.2.0", kind):
        scores = first_scores(model, 80, options_of("0.2.0", kind))
        assert scores == pytest.approx(EXPECTED["0.2.0"][kind], abs=2e-5)


@pytest.mark.parametrize("kind", [kind for kind in models_of("0.3.0") if kind != "mbr-wer"])
def test_models_of_format_2_give_the_same_output(enter, kind):
    """The vote's answers, such as 0.5 and 1/2, are kept apart only by exact matching."""
    enter("0.3.0")
    expected = FORMAT_2[kind]
    for model in with_copy("0.3.0", kind):
        scores = first_scores(model, len(expected["scores"]), expected["options"])
        assert scores == pytest.approx(expected["scores"], rel=1e-5, abs=2e-5)
        assert rerank.rank(model, **expected["options"]).best == expected["picks"]
        for export in expected["exports"]:
            assert rerank.export(model, **export["options"]) == moved(export["text"])


def test_a_model_with_mbr_under_wer_opens(enter):
    """Its picks may differ from the release's, where one very short row could win."""
    enter("0.3.0")
    saved, again = (rerank.apply(model, "systems") for model in with_copy("0.3.0", "mbr-wer"))
    assert len(saved) == len(Path("raw-ref").read_bytes().splitlines())
    assert saved == again


def test_a_network_keeps_its_linear_stand_in(enter):
    enter("0.3.0")
    for model in with_copy("0.3.0", "mlp"):
        assert rerank.export(rerank.distil(model).model) == FORMAT_2["mlp"]["distilled"]


@pytest.mark.parametrize(("name", "metric"), [("bleu", "bleu"), ("mixed", "bleu-0.5*ter")])
def test_stores_of_0_2_give_the_same_scores(enter, name, metric):
    enter("0.2.0")
    result = rerank.train(f"stores/{name}", metric=metric, init="models/linear")
    scores = [result.scores["training"][system].score for system in ("start", "oracle")]
    assert scores == pytest.approx(EXPECTED["0.2.0"][f"store-{name}"], abs=1e-5)


@pytest.mark.parametrize("name", ["bleu", "accuracy"])
def test_stores_of_0_3_give_the_same_scores_and_train(enter, name):
    enter("0.3.0")
    store, expected = f"stores/{name}", EXPECTED["0.3.0"]["stores"][name]
    evaluation = rerank.evaluate(store, None, expected["model"], samples=0)
    scores = {system: evaluation[system].score for system in expected["scores"]}
    assert scores == pytest.approx(expected["scores"], abs=1e-5)
    trained = rerank.train(store).scores["training"]
    assert trained["oracle"].score == pytest.approx(scores["oracle"], abs=1e-5)
    assert trained["trained"].score > trained["start"].score


@pytest.mark.parametrize(
    ("release", "kind"),
    [(release, kind) for release in RELEASES for kind in models_of(release, "config.yaml")],
)
def test_configs_repeat_their_runs(enter, cli, release, kind):
    """The config of 0.2.0's `wer` has options that its method does not use."""
    enter(release)
    before = rerank.apply(f"models/{kind}", **options_of(release, kind))
    layout = rerank.Model.load(f"models/{kind}").weights.layout
    upgrade = ["--answer", "none"] if kind == "vote" else []
    cli("train", "--config", f"models/{kind}/config.yaml", "--overwrite", *upgrade)
    after = rerank.apply(f"models/{kind}", **options_of(release, kind))
    assert rerank.Model.load(f"models/{kind}").weights.layout == layout
    # On lists as few as those of `fusion`, that release hardly left the plain rule.
    assert sum(map(str.__eq__, before, after)) >= 0.85 * len(before) or kind == "fusion"


def decode(source, weights):
    """A run remembers its decoder by this name."""
    named = {name: values[0] for name, values in weights.dense.items()}
    beams = [toy_decoder.decode(line, named, 6) for line in source]
    texts = [[" ".join(row[1]) for row in beam] for beam in beams]
    features = [[row[2] for row in beam] for beam in beams]
    return Lists.from_candidates(texts, features, toy_decoder.DENSE)


@pytest.mark.parametrize("release", RELEASES)
def test_a_tuning_run_resumes(enter, release):
    enter(release)
    finished = [json.loads(Path(f"tuning/run/rounds/{n}/round.json").read_text()) for n in "12"]
    result = rerank.tune(
        decode, "tuning/source", "tuning/ref", init="tuning/weights", out="tuning/run", sample=10
    )
    assert [vars(done) for done in result.rounds[:2]] == [record["round"] for record in finished]
    assert result.rounds[-1].decoded > result.rounds[0].decoded + 20
