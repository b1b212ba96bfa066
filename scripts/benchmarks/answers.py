"""Final answers: agreement with others' labels, speed beside Math-Verify, and slow texts."""

import gzip
import json
import re
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import rerank
from benchmarks.harness import Bench, execute, print_table
from rerank.answers.canonical import canonical

# Each runs in a new process, so that nothing is remembered, and prints its seconds and verdicts.
_START = """
import json, sys, time
texts, references = json.load(open(sys.argv[1]))
"""
_OURS = """
import rerank
rerank.judge([["So it is \\\\boxed{2 \\\\pi}"]], [["1"]], metric="accuracy")
start = time.perf_counter()
hits = rerank.judge(texts, [references], metric="accuracy").statistics[:, 0].tolist()
"""
_THEIRS = """
from math_verify import parse, verify
verify(parse("$1$"), parse("So it is \\\\boxed{2 \\\\pi}"))
start = time.perf_counter()
wanted = [parse(f"${reference}$") for reference in references]
hits = [verify(gold, parse(text)) for gold, own in zip(wanted, texts) for text in own]
"""
_END = "print(json.dumps([time.perf_counter() - start, hits]))"

_SLOW = {
    "9^9^9^9": "9^9^9^9",
    "99999999!": "99999999!",
    "(x+y+z)^{9999}": "(x+y+z)^{9999}",
    "50,000 open braces": "{" * 50_000,
    "50,000 digits": "9" * 50_000,
    "10,000 open boxes": r"\boxed{" * 10_000,
    "190 nested brackets": "(" * 190 + "1" + ")" * 190,
    "25 sums of 3,000 digits": ",".join(["(x+10^{-3000})"] * 25),
}


def run(bench: Bench) -> None:
    print_table("Answers beside labels", ("Set", "Rows", "Percent"), _labels(bench.data))
    _zeroeval(bench)
    print_table("Texts made to be slow", ("Text", "Milliseconds"), _slow())


def _records(path: Path) -> list[dict]:
    with gzip.open(path) as file:
        return [json.loads(line) for line in file]


def _hits(texts: list[list[str]], references: list[str]) -> np.ndarray:
    return rerank.judge(texts, [references], metric="accuracy").statistics[:, 0] > 0


def _labels(data: Path) -> Iterator[tuple]:
    records = _records(data / "gsm8k/example_model_solutions.jsonl.gz")
    rows = [[row for row in record.values() if isinstance(row, dict)] for record in records]
    texts = [[row["solution"] for row in own] for own in rows]
    hits = _hits(texts, [record["ground_truth"] for record in records])
    agreement = hits == [row["is_correct"] for own in rows for row in own]
    yield "gsm8k: agrees with is_correct", len(hits), f"{100 * agreement.mean():.2f}"
    pairs = _records(data / "answers/pairs.jsonl.gz")[1::2]  # The even ones were for development.
    for name, is_equal in (("equal pairs", True), ("other pairs", False)):
        own = [pair for pair in pairs if pair["equal"] == is_equal]
        accepted = [canonical(pair["text"]) == canonical(pair["reference"]) for pair in own]
        yield f"answers: {name} accepted", len(own), f"{100 * np.mean(accepted):.1f}"


def _zeroeval(bench: Bench) -> None:
    files = sorted((bench.data / "zeroeval/test").iterdir())
    outputs = [json.loads(gzip.decompress(file.read_bytes())) for file in files]
    texts = [[record["output"][0] for record in own] for own in zip(*outputs, strict=True)]
    references = [record["answer"] for record in outputs[0]]
    fields = [list(map(_field, own)) for own in texts]

    def judged_by(program: str, rows: list[list[str]]) -> tuple[float, np.ndarray]:
        (path := bench.folder("answers") / "rows.json").write_text(json.dumps([rows, references]))
        seconds, hits = json.loads(
            execute(sys.executable, "-c", _START + program + _END, path).output
        )
        return seconds, 100 * np.reshape(hits, (len(rows), -1)).mean(axis=0)

    results = judged_by(_OURS, texts), judged_by(_THEIRS, fields), judged_by(_THEIRS, texts)
    rows: list[tuple] = [
        (file.name.removesuffix(".json.gz"), *(f"{scores[number]:.1f}" for _, scores in results))
        for number, file in enumerate(files)
    ]
    rows.append(("Seconds", *(f"{seconds:.2f}" for seconds, _ in results)))
    picks = rerank.apply(None, texts, feature="vote")
    vote = 100 * _hits([[pick] for pick in picks], references).mean()
    rows.append(("The vote", f"{vote:.1f}", "", ""))
    header = "Model", "rerank", "Math-Verify on the JSON field", "Math-Verify on the texts"
    print_table("ZeroEval's test half", header, rows)


def _field(text: str) -> str:
    """On raw text, Math-Verify often misses the JSON field that the models were asked for."""
    found = re.findall(r'"answer":\s*(?:"([^"]*)"|([-\d.]+))', text)
    return "$" + "".join(found[-1]).replace("\\\\", "\\") + "$" if found else text


def _slow() -> Iterator[tuple]:
    """The slowest of three ways to give each, from choosing a convention to the verdict."""
    _hits([[r"So it is \boxed{2\pi}."]], ["1"])
    for name, text in _SLOW.items():
        seconds = []
        for row in (text, rf"So it is \boxed{{{text} }}.", f"The answer is {text}+0."):
            start = time.perf_counter()
            _hits([[row]], ["1"])
            seconds.append(time.perf_counter() - start)
        yield name, f"{1000 * max(seconds):.1f}"
