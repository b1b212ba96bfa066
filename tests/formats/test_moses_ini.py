import pytest

import rerank
from rerank import Model, RerankError

INI = """# my system
[feature]
UnknownWordPenalty
WordPenalty
KENLM factor=0 path=lm.gz
PhraseDictionaryMemory name=TM num-features=3 tuneable-components=1,0,1
PhraseDictionaryMemory tuneable=false num-features=1
PhraseLengthFeature name=PL

[weight]
UnknownWordPenalty0= 1
WordPenalty0= -1  # keep me
TM= 0.2 7 0.3
PhraseDictionaryMemory0= 0.50

[distortion-limit]
6
"""
TUNED = {"WordPenalty0": -4, "KENLM0": 2, "TM": [1, 1]}


def test_weights_are_those_that_lists_show(write):
    weights = Model.load(write("moses.ini", INI)).weights
    assert weights.dense == {"WordPenalty0": [-1], "TM": [0.2, 0.3], "KENLM0": [1]}


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_only_tuned_weights_change(write, newline):
    text = rerank.export(TUNED, template=write("moses.ini", INI.replace("\n", newline)))
    expected = INI.replace("= -1 ", "= -0.5 ").replace("0.2 7 0.3", "0.125 7 0.125")
    assert text == expected.replace("0.50\n", "0.50\nKENLM0= 0.25\n").replace("\n", newline)


def test_sparse_weights_go_to_a_weight_file(write, tmp_path):
    template = write("moses.ini", INI + "[weight]\nPL_old= 5\n")
    sparse = {"PL_#=": 8e-7, "PL_zero": 0}
    text = rerank.export(TUNED | sparse, template=template, out=tmp_path / "new/moses.ini")
    [weight_file] = (tmp_path / "new").glob("*.weights")
    assert weight_file.read_text() == "PL_#= 0.0000001\n"
    assert text.endswith(f"PL_old= 0\nKENLM0= 0.25\n\n[weight-file]\n{weight_file}\n")
    assert Model.load(tmp_path / "new/moses.ini").weights.sparse == {"PL_#=": 1e-7, "PL_old": 0}


@pytest.mark.parametrize(
    ("weights", "cause"),
    [
        (TUNED | {"Neural": 1}, "only in the model: Neural"),
        ({"TM": [1, 1]}, r"only in .*: WordPenalty0, KENLM0"),
        (TUNED | {"TM": [1, 1, 1]}, "TM is 3 wide in the model but 2"),
        (TUNED | {"WT_a": 1}, "sparse features WT"),
        ({"WordPenalty0": 0, "KENLM0": 0, "TM": [0, 0]}, "every weight is zero"),
    ],
)
def test_export_refuses_what_the_decoder_cannot_use(write, weights, cause):
    with pytest.raises(RerankError, match=cause):
        rerank.export(weights, template=write("moses.ini", INI))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("0.2 7", "0,2 7", ":13: expected a finite number"),
        ("0.2 7", "0.2", ":13: TM needs 3 weights, not 2"),
        ("TM= ", "TN= ", ":13: 'TN' is not in"),
        ("[weight]", "[weight-t]", ":10: .*Moses 1.0"),
        ("[distortion-limit]", "[weight-file]", ":17: the weight file 6 does not exist"),
    ],
)
def test_faults(write, old, new, cause):
    with pytest.raises(RerankError, match=cause):
        Model.load(write("moses.ini", INI.replace(old, new)))


@pytest.mark.parametrize(
    "text",
    [
        "LM= 0.5\nTM= 1 2\na_b= 3\n",
        "\ufeff# a\r\nLM=0.5\r\n\r\nTM= 1\r\nTM=\t2e0\r\na_b 3\r\nUnknownWordPenalty0 UNTUNEABLE",
        "[weight]\nLM = .5\nTM= 1 2\na_b= 3\nUnknownWordPenalty0= 1\n",
    ],
)
def test_weights_files(write, text):
    weights = Model.load(write("weights", text)).weights
    assert (weights.dense, weights.sparse) == ({"LM": [0.5], "TM": [1, 2]}, {"a_b": 3})


def test_plain_exports():
    assert rerank.export(TUNED) == "WordPenalty0= -0.5\nKENLM0= 0.25\nTM= 0.125 0.125\n"
    assert rerank.export(TUNED, format="vector") == "-0.5 0.25 0.125 0.125\n"


def test_moses_regression_inis(data):
    rewritten = 0
    for path in (data / "moses-regression/ini").iterdir():
        original = path.read_bytes().decode()
        if (
            "[weight]" not in original
            or "${TEST_PATH}/" in original.partition("[weight-file]")[2][:20]
        ):
            with pytest.raises(RerankError, match=r"Moses 1\.0|weight file"):
                rerank.export(path, template=path)
            continue
        rewritten += 1
        tuned = Model.load(path).weights.normalised().dense
        text = rerank.export(path, template=path)
        written = [line for line in text.split("\n") if line.partition("=")[0] in tuned]
        assert {
            line.split("=")[0]: [float(x) for x in line.split()[1:]] for line in written
        } == tuned
        others = [line for line in original.split("\n") if line.partition("=")[0] not in tuned]
        assert [line for line in text.split("\n") if line not in written] == others
    assert rewritten == 26
