import itertools
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
import torch

import rerank
from rerank import Model, RerankError
from rerank.data.inputs import Inputs
from rerank.features.corpus_weights.recompute import CountTables, Recomputer
from rerank.features.corpus_weights.translation import TranslationFeatures
from rerank.formats.files import read_lines
from rerank.formats.moses.alignments import AlignedSentence
from rerank.formats.moses.count_tables import CountFiles
from rerank.formats.moses.ini import MosesIni
from rerank.training.fitters.domains.corpus_weights.perplexity import DevPairs
from second_device import second_device

FILLER = "a b c d"
INI = """[feature]
PhraseDictionaryMemory name=C0 tuneable=false num-features=3 path=it.counts
PhraseDictionaryMemory name=C1 tuneable=false num-features=3 path=legal.counts
PhraseDictionaryMemory name=T0 tuneable=false num-features=1 path=it.targets
PhraseDictionaryMemory name=T1 tuneable=false num-features=1 path=legal.targets
PhraseDictionaryMultiModelCounts name=TM num-features=4 lambda=1,1 components=C0,C1 \
target-table=T0,T1 lex-e2f=it.e2f,legal.e2f lex-f2e=it.f2e,legal.f2e
[weight]
TM= 0.25 0.25 0.25 0.25
"""


@pytest.fixture
def counts(write):
    """Table 1 of Sennrich, Schwenk and Aransa 2013: two corpora translate "row" differently."""
    for name, joint in (("it", {"Zeile": 240, "Reihe": 60}), ("legal", {"Zeile": 20, "Reihe": 60})):
        total = sum(joint.values())
        write(
            f"{name}.counts",
            "".join(f"row ||| {t} ||| {n} 400 {total} ||| 0-0 |||\n" for t, n in joint.items()),
        )
        write(f"{name}.targets", "".join(f"{t} ||| X ||| 400 ||| |||\n" for t in joint))
        write(f"{name}.e2f", "".join(f"row {t} {n} 400\n" for t, n in joint.items()))
        write(f"{name}.f2e", "".join(f"{t} row {n} {total}\n" for t, n in joint.items()))
    return write("counts.ini", INI)


def tables_of(path):
    return CountTables(CountFiles.of(MosesIni.read(path)))


def test_worked_probabilities(counts):
    features = TranslationFeatures.of([("row", "Zeile"), ("new", "new")], tables_of(counts).corpora)
    for weights, expected in (([1, 1], 0.684211), ([10, 1], 0.785714), ([1, 10], 0.4)):
        probabilities = features.logs(torch.tensor([weights] * 4, dtype=torch.float64)).exp()
        assert probabilities[2:].flatten().tolist() == pytest.approx([expected, 1] * 2, abs=1e-6)


def test_worked_perplexity_optimum(counts):
    dev = [AlignedSentence(["row"], [word], [(0, 0)]) for word in ("Zeile", "Reihe", "absent")]
    pairs = DevPairs(dev, tables_of(counts).corpora)
    weights = pairs.fitted(prior=1e-4)
    assert weights[2] == pytest.approx([1, 4.5], rel=1e-2)
    assert pairs.entropies(torch.from_numpy(weights))[2].item() == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("seed", range(10))
def test_phrase_extraction_equals_its_definition(seed):
    links = sorted(
        {tuple(link) for link in np.random.default_rng(seed).integers(6, size=(4, 2)).tolist()}
    )
    source, target, spans = (
        list("abcdef"),
        list("uvwxyz"),
        list(itertools.combinations(range(7), 2)),
    )
    expected = [
        (" ".join(source[a:b]), " ".join(target[c:d]))
        for a, b in spans
        for c, d in spans
        if any(a <= i < b for i, _ in links) and all((a <= i < b) == (c <= j < d) for i, j in links)
    ]
    assert sorted(AlignedSentence(source, target, links).phrase_pairs()) == sorted(expected)


@pytest.mark.parametrize(
    ("how", "device"), [("perplexity", "cpu"), ("bleu", "cpu"), ("bleu", "cuda")]
)
def test_each_domain_leans_to_its_corpus(counts, write, tmp_path, how, device):
    labels = ["it", "legal"] * 40
    words = [
        "Zeile" if (label == "it") != (i % 7 == 0) else "Reihe" for i, label in enumerate(labels)
    ]
    rows = [
        f"{i} ||| {FILLER} {word} ||| TM= {x} {x} {x} {x} ||| 0 ||| 0-3=0-3 4=4\n"
        for i in range(80)
        for word, x in (("Zeile", -1), ("Reihe", -2))
    ]
    lists, inputs = (
        write("lists", "".join(rows)),
        {"source": [f"{FILLER} row"] * 80, "domains": labels},
    )
    references = [[f"{FILLER} {word}" for word in words]]
    options = {"counts": counts, "alignment": ["4-4"] * 80, "corpus_weights": how}
    with second_device() if device == "cuda" else nullcontext():
        result = rerank.train(lists, references, init=counts, device=device, **inputs, **options)
    result.save(tmp_path / "model")

    model = Model.load(tmp_path / "model")
    assert model.corpus.of("it")[2, 1] < 1 < model.corpus.of("legal")[2, 1]
    assert rerank.apply(model, lists, **inputs) == [f"{FILLER} Zeile", f"{FILLER} Reihe"] * 40
    marked = write("marked", "".join(rows).replace("a b", "a@@ b"))
    assert rerank.apply(model, marked, remove="bpe", **inputs)[0] == "ab c d Zeile"
    rerank.export(model, template=counts, format="moses-domains", out=tmp_path / "inis")
    written = MosesIni.read(tmp_path / "inis/legal.ini").features["TM"].options["lambda"]
    assert [float(x) for x in written.split(",")] == model.corpus.of("legal").ravel().tolist()
    with pytest.raises(RerankError, match="cannot switch corpus weights"):
        rerank.export(model, template=counts)
    with pytest.raises(RerankError, match="sentence 0 has no segmentation that covers"):
        rerank.apply(model, lists, source=["too short"] * 80, domains=labels)


def test_features_match_what_moses_printed(deen):
    lists = rerank.read_lists(deen / "counts/check.nbest", verbatim=True)
    lists = replace(lists, inputs=Inputs(read_lines(deen / "counts/check.de")))
    recomputer = Recomputer(replace(lists, dense=0 * lists.dense), tables_of(deen / "counts.ini"))
    ours = recomputer.under(np.array([[[1, 10, 0.5]] * 4]), np.zeros(len(lists), int))
    assert ours.dense[:, -4:] == pytest.approx(lists.dense[:, -4:], rel=6e-6, abs=1e-6)
