"""Against Moses's own programs."""

import subprocess

import numpy as np
import pytest

import rerank
from rerank.data.texts import Texts
from rerank.formats.files import read_lines
from rerank.metrics.bleu import Bleu


def decode(moses, deen, folder, source):
    """The best texts under `folder/moses.ini`. Their lists go to `folder/lists`."""
    command = (
        moses / "bin/moses",
        "-f",
        folder / "moses.ini",
        "-n-best-list",
        folder / "lists",
        "50",
    )
    text = "".join(line + "\n" for line in source)
    done = subprocess.run(command, cwd=deen, input=text, capture_output=True, text=True, check=True)
    return [line.strip() for line in done.stdout.splitlines()]


@pytest.mark.parametrize(
    ("nbest", "references"),
    [
        ("deen/run2.best100.out.gz", ["deen/dev.en"]),
        (
            "moses-regression/old-labels.NBEST",
            [f"moses-regression/old-labels.REF.{n}" for n in range(3)],
        ),
    ],
)
def test_statistics_equal_the_extractors(moses, data, tmp_path, nbest, references):
    joined = ",".join(str(data / name) for name in references)
    files = "--scfile", "scores", "--ffile", "features", "-r", joined, "-n", data / nbest
    subprocess.run(
        [moses / "bin/extractor", "-d", "--sctype", "BLEU", *files], cwd=tmp_path, check=True
    )
    lists = rerank.read_lists(data / nbest, distinct=False)
    texts = [Texts.of(read_lines(data / name)) for name in references]
    ours = Bleu().statistics(lists, texts)
    assert np.array_equal(ours, np.loadtxt(tmp_path / "scores", comments="SCORES"))


@pytest.mark.parametrize(
    ("nbest", "template"),
    [("run3.best100.out.gz", "moses.ini"), ("dev.sparse.best50.gz", "sparse.ini")],
)
def test_moses_agrees_with_the_exported_model(moses, deen, tmp_path, nbest, template):
    model = rerank.train(deen / nbest, deen / "dev.en", init=deen / template, penalty=1).model
    rerank.export(model, template=deen / template, out=tmp_path / "moses.ini")
    decoded = decode(moses, deen, tmp_path, read_lines(deen / "test.de")[::40])
    assert rerank.apply(model, tmp_path / "lists") == decoded


def test_moses_switches_to_each_sentences_weights(moses, deen, tmp_path):
    inputs = {
        "source": deen / "dev.de",
        "domains": deen / "dev.domain",
        "init": deen / "sparse.ini",
    }
    model = rerank.train(deen / "dev.sparse.best50.gz", deen / "dev.en", penalty=1, **inputs).model
    rerank.export(model, template=deen / "sparse.ini", out=tmp_path / "moses.ini")
    source = read_lines(deen / "test.de")[::40]
    decoded = decode(moses, deen, tmp_path, rerank.tag(model, source))
    # Moses also switches weights as it reads ahead, which disturbs the first few sentences.
    assert rerank.apply(model, tmp_path / "lists", source=source)[5:] == decoded[5:]
    assert rerank.apply(model.of_domain(""), tmp_path / "lists")[5:] != decoded[5:]
