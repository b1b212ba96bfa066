import json
import random

import pytest

import rerank
from helpers import TEST, sacrebleu
from rerank import RerankError
from rerank.formats import files
from rerank.formats.files import read_lines

LISTS = """1 ||| first ||| F= 1 ||| 9 ||| 0-0
1 ||| "best" \\n ||| F= 2.0 ||| 8 ||| 0-1
1 ||| tied ||| F= 2 ||| 7 ||| 0-2
3 ||| last ||| F= -1 ||| 6
"""


@pytest.fixture
def apply(cli, write):
    return lambda *flags, **how: cli(
        "apply",
        "--model",
        write("weights", "F= 0.5"),
        "--nbest",
        write("lists", LISTS),
        *flags,
        **how,
    )


def test_gaps_are_empty_lines_and_ties_keep_their_order(apply, write):
    assert apply() == '\n"best" \\n\n\nlast\n'
    assert apply("--source", write("source", "x\n" * 5)) == apply() + "\n"
    for flag in ("--source", "--domains"):
        assert "has 9 lines" in apply(flag, write("long", "\n" * 8 + "x\n"), fails=True)
    assert "has 2 lines, but the lists' ids run" in apply(
        "--source", write("source", "x\nx\n"), fails=True
    )


def test_sorted_lists_keep_all_but_the_total(apply):
    assert apply("--output", "nbest").splitlines() == [
        '1 ||| "best" \\n ||| F= 2.0 ||| 1.0 ||| 0-1',
        "1 ||| tied ||| F= 2 ||| 1.0 ||| 0-2",
        "1 ||| first ||| F= 1 ||| 0.5 ||| 0-0",
        "3 ||| last ||| F= -1 ||| -0.5",
    ]


def test_json_lines(apply):
    assert list(map(json.loads, apply("--output", "jsonl", "--top", 1).splitlines())) == [
        {"id": 1, "rank": 1, "decoder_rank": 2, "score": 1, "text": '"best" \\n'},
        {"id": 3, "rank": 1, "decoder_rank": 1, "score": -0.5, "text": "last"},
    ]


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("chunk", [30, 700])
def test_streaming_equals_plain_python(write, monkeypatch, shuffled, chunk):
    generator = random.Random(chunk)
    rows = [(generator.randrange(40), generator.randrange(5), f"w{n}") for n in range(150)]
    rows = rows if shuffled else sorted(rows, key=lambda row: row[0])
    path = write("lists", "".join(f"{i} ||| {text} ||| F= {x} ||| 0\n" for i, x, text in rows))
    expected = [
        max((row for row in rows if row[0] == i), key=lambda row: row[1], default=(0, 0, ""))[2]
        for i in range(max(rows)[0] + 1)
    ]
    monkeypatch.setattr(files, "CHUNK_BYTES", chunk)
    assert rerank.apply({"F": 1}, path) == expected


def test_a_late_fault_writes_nothing(cli, write, monkeypatch):
    monkeypatch.setattr(files, "CHUNK_BYTES", 30)
    out = write("out", "precious")
    arguments = (
        "apply",
        "--model",
        write("w", "F= 1"),
        "--nbest",
        write("lists", LISTS + "4 ||| cut"),
    )
    assert "lists:5" in cli(*arguments, fails=True)
    cli(*arguments, "--out", out, fails=True)
    assert out.read_text() == "precious"
    assert sorted(path.name for path in out.parent.iterdir()) == ["lists", "out", "w"]


def test_evaluate_scores_what_apply_prints_with_gaps(write):
    lists, references = rerank.read_lists(TEST[0]), read_lines(TEST[1])
    lists = lists.select(lists.ids[(lists.ids % 50 != 3) & (lists.ids < 179)])
    model = {label: [1.0] * width for label, width in lists.layout.items()}
    scores = rerank.evaluate(lists, TEST[1], model, tokenize="13a")
    output = rerank.apply(model, lists, source=references)
    assert scores["model"].score == pytest.approx(
        sacrebleu(output, references, tokenize="13a"), abs=1e-6
    )
    assert scores["oracle"].score > scores["first-best"].score + 10


@pytest.mark.parametrize("count", [179, 360])
def test_references_must_match_the_lists(count):
    with pytest.raises(
        RerankError, match=f"has {count} lines, but the lists' ids run from 0 to 179"
    ):
        rerank.evaluate(TEST[0], [(read_lines(TEST[1]) * 2)[:count]])
