"""Inputs of other sizes, shapes and formats, made from deen's last round."""

import gzip
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import numpy as np

from benchmarks.harness import Bench
from rerank.formats.files import read_lines
from rerank.formats.outputs import write_lines

Rows = list[list[str]]  # For each list, its lines without their id


@dataclass(frozen=True)
class Input:
    nbest: Path
    references: Path
    source: Path
    rows: int


def last_round(bench: Bench) -> Rows:
    with gzip.open(bench.runs[-1], "rt") as lines:
        return _grouped(lines)


def decoded(bench: Bench, sentences: Sequence[int], size: int) -> Rows:
    """Moses's own deep lists for some of dev."""
    folder, source = bench.folder("deep"), read_lines(bench.deen / "dev.de")
    write_lines(folder / "in", (source[i] for i in sentences))
    bench.decode(
        bench.deen / "tuned.ini", "-n-best-list", folder / "out", size, source=folder / "in"
    )
    with (folder / "out").open() as lines:
        return _grouped(lines)


def written(bench: Bench, lists: Rows, sentences: Sequence[int] = (), copies: int = 1) -> Input:
    """`copies` of the lists, each under new ids. They answer `sentences` of dev, or its first."""
    folder = bench.folder("input")
    with (folder / "nbest").open("w") as file:
        for number, rows in enumerate(lists * copies):
            file.write(str(number).join(["", *rows]))
    for side in ("en", "de"):
        lines = read_lines(bench.deen / f"dev.{side}")
        write_lines(folder / side, [lines[i] for i in sentences or range(len(lists))] * copies)
    return Input(folder / "nbest", folder / "en", folder / "de", copies * sum(map(len, lists)))


def uneven(bench: Bench) -> Input:
    """Lists of 1 to 100 rows, most of them short, and ten of 10,000."""
    lists, long = last_round(bench), longest_sentences(bench, 10)
    sizes = np.random.default_rng(0).zipf(1.3, len(lists))
    lists = [rows[:size] for rows, size in zip(lists, sizes, strict=True)]
    for sentence, rows in zip(long, decoded(bench, long, 10_000), strict=True):
        lists[sentence] = rows
    return written(bench, lists)


def longest_sentences(bench: Bench, count: int) -> list[int]:
    lengths = [len(line.split()) for line in read_lines(bench.deen / "dev.de")]
    return np.argsort(lengths)[-count:].tolist()


def _grouped(lines: Iterable[str]) -> Rows:
    groups = groupby(lines, lambda line: line.partition(" ")[0])
    return [[line.removeprefix(key) for line in own] for key, own in groups]


def _numbered(values: list[str], form: str) -> str:
    return " ".join(form.format(*pair) for pair in enumerate(values))


# From a row's id, rank, text and feature values to its lines
FORMATS: dict[str, Callable[[int, int, str, list[str]], str]] = {
    "marian": lambda i, _, text, x: f"{i} ||| {text} ||| {_numbered(x, 'F{}= {}')} ||| 0",
    "nematus": lambda i, _, text, x: f"{i} ||| {text} ||| {' '.join(x)}",
    "cdec": lambda i, _, text, x: f"{i} ||| {text} ||| {_numbered(x, 'F{}={}')} ||| 0",
    "joshua": lambda i, _, text, x: f"{i} ||| {text} ||| {_numbered(x, 'f_{}={}')} ||| 0",
    "fairseq": lambda i, _, text, x: f"H-{i}\t{x[7]}\t{text}\nP-{i}\t{' '.join(x)}",
    "kaldi": lambda i, rank, text, _: f"u{i}-{rank} {text}",
    "flat": lambda _, __, text, ___: text,
    "svmlight": lambda i, rank, _, x: f"{rank % 3} qid:{i} {_numbered(x, '{}:{}')}",
    "jsonl": lambda i, _, text, x: json.dumps(
        {"id": i, "text": text, "features": {f"F{n}": float(own) for n, own in enumerate(x)}}
    ),
}


def in_format(bench: Bench, lists: Rows, name: str) -> Path:
    def lines() -> Iterator[str]:
        for number, rows in enumerate(lists):
            fields = (row.split("|||")[1:3] for row in rows)
            own = [(text.strip(), re.findall(r" (-?\d\S*)", values)) for text, values in fields]
            if name == "sockeye":
                texts, scores = [text for text, _ in own], [[float(x[7])] for _, x in own]
                yield json.dumps(
                    {"sentence_id": number + 1, "translations": texts, "scores": scores}
                )
            else:
                yield from (FORMATS[name](number, rank, *row) for rank, row in enumerate(own, 1))

    path = bench.folder(name) / "nbest"
    write_lines(path, lines())
    return path
