from dataclasses import replace

import numpy as np
import pytest

import rerank
from helpers import DEV, EXAMPLE, INI, METHODS, TEST, made_up, sacrebleu
from rerank import Lists, Model, RerankError, Weights
from rerank.formats.files import read_lines
from rerank.formats.moses.domains import safe_ids
from rerank.scorers.domains import Domains
from rerank.scorers.router import terms_of
from rerank.training.fitters.domains.entropy import bigram_model

TOPICS = {
    "Sport": "ball goal group match win",
    "law": "court judge act case rule",
    "food": "egg pan salt oil stir",
}


def two_worlds(seed, names=("Sport", "law"), lists=240, **options):
    """The second column helps in the first domain, and misleads in the others."""
    data, references = made_up(seed, lists=lists, **options)
    random = np.random.default_rng(seed)
    labels = random.choice(names, lists).tolist()
    source = [" ".join(random.choice([*TOPICS[label].split(), "the", "a"], 8)) for label in labels]
    signs = np.repeat([1 if label == "Sport" else -1 for label in labels], data.sizes)
    dense = data.dense * np.column_stack([0 * signs + 1, signs, 0 * signs + 1])
    dense[:, 0] += 3 * random.normal(size=len(dense))
    return replace(data, dense=dense), references, source, labels


def gain_over_one_vector(model, **routing):
    lists, references, source, labels = two_worlds(1)
    given = {"source": source, "domains": labels}
    routed = rerank.apply(model, lists, **{name: given[name] for name in routing})
    return sacrebleu(routed, *references) - sacrebleu(
        rerank.apply(model.of_domain(""), lists), *references
    )


@pytest.mark.parametrize("method", METHODS)
def test_labelled_domains_gain_with_every_method(method):
    lists, references, source, labels = two_worlds(0)
    model = rerank.train(
        lists,
        references,
        source=source,
        domains=labels,
        method=method,
        **{} if method == "mert" else {"penalty": 1},
    ).model
    assert gain_over_one_vector(model, domains=True) > 5
    assert gain_over_one_vector(model, source=True) > 5


def test_sparse_weights_differ_by_domain():
    lists, references, _, labels = two_worlds(0)
    flagged = [
        [{"s_high": 1} if x > 0 else {} for x in lists.dense[i:j, 1] - lists.dense[i:j, 1].mean()]
        for i, j in zip(lists.offsets, lists.offsets[1:], strict=False)
    ]
    sparse = Lists.from_candidates([[""] * 12] * 240, np.zeros((240, 12, 1)), sparse=flagged).sparse
    lists = replace(lists, dense=lists.dense * [1, 0, 1], sparse=sparse)
    own = rerank.train(lists, references, domains=labels).model.domains.by_name
    assert own["Sport"].sparse["s_high"] < 0 < own["law"].sparse["s_high"]


@pytest.mark.parametrize(
    "options",
    [
        {"clusters": "auto"},
        {"clusters": 2, "corpora": [[TOPICS["law"]] * 3, [TOPICS["Sport"]] * 3]},
        {"clusters": 2, "mixture": True},
        {"clusters": 2, "held_out": 0.2},
    ],
    ids=lambda options: " ".join(options),
)
def test_clusters_need_no_labels_and_are_saved(options, tmp_path):
    lists, references, source, _ = two_worlds(0)
    rerank.train(lists, references, source=source, **options).save(tmp_path)
    model = Model.load(tmp_path)
    assert gain_over_one_vector(model, source=True) > 5
    assert rerank.route(model, source) == [
        rerank.route(model, [sentence])[0] for sentence in source
    ]
    assert len(rerank.route(model, ["", "unseen words"])) == 2


def test_auto_takes_one_vector_where_nothing_is_gained():
    _, _, source, _ = two_worlds(0)
    result = rerank.train(*made_up(lists=240), source=source, clusters="auto")
    assert result.model.domains.by_name == {}
    assert "one weight vector" in str(result)


def test_a_tiny_domain_stays_near_the_global_weights():
    model = rerank.train(*made_up(), domains=["tiny"] * 6 + ["rest"] * 114).model
    tiny, overall = (
        np.ravel(list(w.dense.values())) for w in (model.domains.by_name["tiny"], model.weights)
    )
    assert np.abs(tiny - overall).sum() < 0.15


def test_adding_a_domain_fits_only_its_vector():
    lists, references, source, labels = two_worlds(0)
    old = rerank.train(lists, references, source=source, domains=labels).model
    lists, references, source, labels = two_worlds(2, names=("food", "law"))
    new = rerank.train(
        lists, references, init=old, source=source, domains=labels, extend=True
    ).model
    assert new.weights == old.weights
    assert {name: new.domains.by_name[name] for name in ("Sport", "law")} == old.domains.by_name
    assert new.domains.by_name["food"].dense["bad"][0] > old.weights.dense["bad"][0] + 0.1
    assert rerank.route(new, [TOPICS["Sport"], TOPICS["law"], "the a the"])[:2] == ["Sport", "law"]
    assert rerank.route(new, [TOPICS["food"]]) == ["food"]


def test_labels_override_and_unknown_ones_are_errors(write):
    by_name = {"up": Weights({"F": [1]}), "down": Weights({"F": [-1]})}
    model = Model(Domains(Weights({"F": [0]}), by_name=by_name))
    lists = Lists.from_candidates([["mid", "high", "low"]] * 3, [[[0], [1], [-1]]] * 3, ["F"])
    assert rerank.apply(model, lists, domains=write("d", "\ufeffup \r\n\r\ndown")) == [
        "high",
        "mid",
        "low",
    ]
    with pytest.raises(
        RerankError, match="d:3: the model has no domain 'dwn'; its domains are up, down"
    ):
        rerank.apply(model, lists, domains=write("d", "up\n\ndwn\n"))
    with pytest.raises(RerankError, match="needs domains"):
        rerank.apply(model, lists, source=["a"] * 3)
    with pytest.raises(RerankError, match="d has 2 lines"):
        rerank.apply(model, lists, domains=write("d", "up\nup\n"))


def test_ids_are_safe_and_distinct():
    names = ["", "News", "news", "../x y", 'a">', "default", "猫"]
    assert safe_ids(names) == ["default", "news", "news_", "x-y", "a", "default_", "domain"]


def test_bigram_weights_sum_to_witten_bell_probabilities():
    model = bigram_model(["a b", "a c"])

    def unigram(count):  # Six tokens, of four types.
        return 0.4 / 100_000 + 0.6 * count / 6

    first, after_a = 2 / 3 + unigram(2) / 3, 0.5 * 0.5 + 0.5 * unigram(1)
    expected = first * after_a * (0.5 * unigram(0)) * unigram(2)
    assert np.exp(sum(model.get(term, 0) for term in terms_of("a b zzz"))) == pytest.approx(
        expected
    )


def test_export_route_split_and_merge(cli, tmp_path):
    model, folder, source = tmp_path / "model", tmp_path / "split", EXAMPLE / "test.de"
    inputs = "--source", EXAMPLE / "dev.de", "--domains", EXAMPLE / "dev.domain", "--init", INI
    cli("train", "--nbest", DEV[0], "--ref", DEV[1], *inputs, "--out", model)
    labels = cli("route", "--model", model, "--source", source).splitlines()
    assert np.mean(np.array(labels) == read_lines(EXAMPLE / "test.domain")) > 0.8
    tagged = cli("route", "--model", model, "--source", source, "--output", "tagged").splitlines()
    assert tagged[0] == f'<seg weight-setting="{labels[0]}">{read_lines(source)[0]}</seg>'

    settings = cli("export", "--model", model, "--template", INI).split(
        "[alternate-weight-setting]\n"
    )[1]
    assert (
        settings.count("UnknownWordPenalty0= 1\n")
        == settings.count("id=")
        == settings.count("LM2=")
        == 3
    )
    assert "--domain" in cli("export", "--model", model, fails=True)

    cli("export", "--model", model, "--template", INI, "--format", "moses-domains", "--out", folder)
    best = rerank.apply(model, TEST[0], source=source)
    for name in cli(
        "route", "--model", model, "--source", source, "--output", "split", "--out", folder
    ).split():
        lines = zip(rerank.apply(folder / f"{name}.ini", TEST[0]), labels, strict=True)
        assert len(read_lines(folder / f"{name}.in")) == labels.count(name)
        (folder / f"{name}.out").write_text(
            "".join(line + "\n" for line, own in lines if own == name)
        )
    assert cli("merge", "--folder", folder).splitlines() == best
    (folder / "talks.out").write_text("short\n")
    assert "talks.out has 1 lines" in cli("merge", "--folder", folder, fails=True)
