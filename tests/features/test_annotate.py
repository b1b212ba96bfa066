import gzip
import json

import numpy as np
import pytest

import rerank
from helpers import DEV, EXAMPLE, INI, TEST, made_up

SCRIPT = "def shouts(texts, source):\n    return [text.count('!') for text in texts]\n"


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("0 ||| a b ||| lm= -1 ||| -2.50 ||| 0=0", "lm= -1 rerank:length= 2.0 ||| -2.50 ||| 0=0"),
        ("0|||a b|||lm= -1|||-2\r", "lm= -1 rerank:length= 2.0|||-2"),
        ("0 ||| a b ||| 1 2 ||| 3", "1 2 rerank:length= 2.0 ||| 3"),
        ("0 ||| a b ||| 0-0 ||| F0= -1 ||| -1", "0-0 ||| F0= -1 rerank:length= 2.0 ||| -1"),
        ("0 ||| a b ||| lm=-1 tm=2 ||| -1", "lm=-1 tm=2 rerank:length=2.0 ||| -1"),
    ],
)
def test_a_line_keeps_all_that_it_had(line, expected, cli, write):
    out = cli("annotate", "--nbest", write("in", line + "\n"), "--feature", "length")
    assert out == line[: line.index(expected[:3])] + expected + "\n"
    assert cli("annotate", "--nbest", write("again", out), "--feature", "length") == out


@pytest.mark.parametrize("features", ["f= 1", "F0= 1", "f=1"])
def test_any_word_survives_in_the_name_of_an_ngram(features, cli, write):
    path = write("in", f"0 ||| = a=1 : x: || ~ % 5 _ ü ||| {features} ||| 0\n")
    written = rerank.read_lists(
        write("out", cli("annotate", "--nbest", path, "--feature", "ngrams"))
    )
    assert written.row_hashes() == rerank.annotate(path, feature="ngrams").row_hashes()


def test_formats_without_names_become_json_lines(cli, write):
    files = "--nbest", write("text", 'u-2 A "B"\nu-1 A\n'), "--scores", write("am", "-2\n-1\n")
    out = cli("annotate", *files, "--feature", "length", "ngrams:1")
    assert json.loads(out.splitlines()[1]) == {
        "id": "u",
        "text": 'A "B"',
        "features": {"am": -2, "rerank:length": 2},
        "sparse": {"rerank:ngrams:1_A": 1, 'rerank:ngrams:1_"B"': 1},
    }
    assert rerank.read_lists(write("out", out)).dense.tolist() == [[-1, 1], [-2, 2]]


def test_a_model_computes_its_features_however_it_got_them(cli, write, tmp_path):
    features = "--feature", "ratio", "rank", "consensus", "ngrams"
    dev, test = (("--source", EXAMPLE / f"{part}.de") for part in ("dev", "test"))
    annotated = write("dev", cli("annotate", "--nbest", DEV[0], *dev, *features))
    common = "--ref", DEV[1], "--init", INI, "--penalty", 1
    cli("train", "--nbest", DEV[0], *common, *dev, *features, "--out", tmp_path / "named")
    cli("train", "--nbest", annotated, *common, "--out", tmp_path / "found")
    ready = write("test", cli("annotate", "--nbest", TEST[0], *test, *features))
    outputs = [
        cli("apply", "--model", tmp_path / model, "--nbest", *lists).splitlines()
        for model, lists in [("named", (TEST[0], *test)), ("named", [ready]), ("found", [ready])]
    ]
    assert outputs[0] == outputs[1] == outputs[2] != rerank.apply(INI, TEST[0])
    assert rerank.apply(INI, ready) == rerank.apply(INI, TEST[0])

    model = "--model", tmp_path / "found"
    assert "is needed for ratio" in cli("apply", *model, "--nbest", TEST[0], fails=True)
    refusal = cli("export", *model, "--template", INI, fails=True)
    assert "rerank:consensus-bleu, rerank:consensus-chrf, rerank:ngrams:2;" in refusal
    assert "train without added features" in refusal
    assert "Feature" in cli("report", "--model", tmp_path / "named").title()


def test_scoring_adds_the_ngrams_that_lists_lack():
    lists, references = made_up(lists=20)
    model = rerank.train(lists, references, feature="ngrams:1", penalty=1).model
    annotated = rerank.annotate(lists, feature="ngrams:1")
    assert model.weights.sparse
    assert model.scores(lists) == pytest.approx(model.scores(annotated))


def test_each_file_is_annotated_before_pooling(write):
    rows = "0 ||| a ||| f= 1 ||| 0\n", "0 ||| b ||| f= 2 ||| 0\n", "0 ||| c ||| f= 3 ||| 0\n"
    files = (
        write("1", rows[0] + rows[1]),
        write("2.gz", gzip.compress((rows[2] + rows[0]).encode())),
    )
    lists = rerank.annotate(files, feature="rank")
    assert lists.text.strings() == ["a", "b", "c"]
    assert np.exp(lists.dense[:, 1]) == pytest.approx([1, 2, 1])


def test_a_function_is_learnt_from_but_never_loaded_by_a_model(tmp_path):
    def wrong_words(texts, source):
        return [text.count("x") for text in texts]

    lists, references = made_up(
        features=lambda errors, random: random.normal(size=(len(errors), 3))
    )
    result = rerank.train(lists, references, feature=wrong_words)
    assert result.model.weights.dense["rerank:python:wrong_words"][0] < 0
    result.save(tmp_path)
    assert rerank.apply(tmp_path, lists, feature=[wrong_words]) != rerank.apply(
        None, lists, feature="rank"
    )
    with pytest.raises(rerank.RerankError, match=r"runs no code.*python:FILE.py:wrong_words"):
        rerank.apply(tmp_path, lists)


def test_a_config_finds_its_script_beside_it(cli, write):
    write("deep/mine.py", SCRIPT)
    write("deep/in", "0 ||| a ||| f= 1 ||| 0\n0 ||| b ! ||| f= 1 ||| 0\n")
    config = write("deep/config.yaml", "nbest: in\nfeature: python:mine.py:shouts\n")
    assert cli("apply", "--config", config) == "b !\n"


@pytest.mark.parametrize(
    ("feature", "message"),
    [
        ("lenght", "unknown feature 'lenght'; choose from length"),
        ("ngrams:9", "unknown feature"),
        ("lm:x,txt=raw", "the options are"),
        ("python:absent.py:f", "cannot load python:absent"),
        ("copied", "source is needed"),
        (lambda texts, source: [1], "a finite number for each of 12"),
        (lambda texts, source: [np.nan] * 12, "a finite number"),
        (lambda texts, source: 1 / 0, "on sentence 0, failed: ZeroDivisionError"),
    ],
)
def test_mistakes_are_named(feature, message):
    with pytest.raises(rerank.RerankError, match=message):
        rerank.annotate(made_up(lists=2)[0], feature=feature)
