"""The compiled parsers against plain ones, on damaged input. FUZZ_CASES sets how much."""

import math
import os
import random
import re

import numpy as np
import pytest

from rerank import RerankError
from rerank.data.lists import pool
from rerank.formats.files import Chunk
from rerank.runtime.registry import lookup
from rerank.runtime.threads import limited_to
from rerank.settings import ReadSettings

CASES = int(os.environ.get("FUZZ_CASES", 4000))
NUMBER = re.compile(rb"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
MARKER = re.compile(rb"(?<![^ \t\r])\|(\d+)-(\d+)(?:,[^|]*)?\|(?![^ \t\r])")
SEEDS = {
    "moses": [
        b"0 ||| a |0-1| cat |2-2| ||| LM= -9.1 TM= -1 2e3 w_a= 1 ||| -4.2\n"
        b"1 |||  ||| TM= 0 .5 LM=7 ||| 3 ||| 0-0\n",
        b"12||| \xc3\xa9 b ||| 1 -2 s_x: 3 ||| 0\r\n3||| c ||| 4 5 ||| 1\r\n",
    ],
    "svmlight": [b"2 qid:7 1:0.5 9:-1 # a\n0 qid:8 3:1e2 # b\n"],
    "marian": [b"0 ||| a ||| 0-0 ||| F0= -3 F1=2 ||| -2\n0 ||| b ||| 0-0 ||| F0= 1 F1=2 ||| -2\n"],
    "nematus": [b"0 ||| a b ||| 0.5 1\n1 ||| c ||| 2 3\n"],
    "cdec": [b"0 ||| a b ||| LM=-3 Glue=1 ||| -2\n1 ||| c |||  ||| 0\n"],
    "kaldi": [b"u-1-10 c\nu-1-2 a b\nv-1\n"],
    "fairseq": [b"H-0\t-1.5\ta b\nP-0\t-1 -2\nH-3\t-2\t\nP-3\t-2\n"],
}
PIECES = [
    *(bytes([b]) for b in b" \t\r\n|=:_-+.e019a#,\x00\xff\xc3"),
    b"|||",
    b" ||| ",
    b"nan",
    b"1e999",
    b"9" * 25,
    b"LM=",
    b"|2-3,",
]


def damaged(generator, data):
    for _ in range(generator.randrange(1, 4)):
        at = generator.randrange(len(data) + 1)
        piece = generator.choice(PIECES) if generator.random() < 0.7 else b""
        data = data[:at] + piece + data[at + generator.choice([0, 0, 1, 1, 4]) :]
    return data if data.endswith(b"\n") else data + b"\n"


def tokens(text):
    return re.findall(rb"[^ \t\r]+", text)


def number(token):
    if not NUMBER.fullmatch(token) or abs(float(token)) > 1e100:
        raise ValueError(token)
    return float(token)


def feature_groups(field):
    groups = [(b"", [])]
    for token in tokens(field):
        name, _, value = token.rpartition(b"=")
        if len(token) > 1 and token[-1:] in b"=:":
            groups.append((token[:-1], []))
        elif name:
            groups.append((name, [number(value)]))
        else:
            groups[-1][1].append(number(token))
    return groups


def plain_moses(data):
    rows, widths, segmented = [], None, None
    for line in filter(tokens, data.split(b"\n")):
        sentence, text, field, total, *rest = line.split(b"|||")
        [sentence], [total] = tokens(sentence), tokens(total)
        trailing = b"|||".join(rest).rstrip(b" \t\r")
        if (
            not (sentence.isdigit() and int(sentence) <= 10**8 and NUMBER.fullmatch(total))
            or b"\r" in trailing
        ):
            raise ValueError(line)
        if widths is None:
            line.decode()  # Only the first row's unused fields are decoded.
        groups, dense, sparse = feature_groups(field), {}, []
        unlabelled = groups[0][1] and all(b"_" in name for name, _ in groups[1:])
        for name, values in groups:
            is_sparse = (len(values) <= 1 or unlabelled) if widths is None else name not in widths
            if b"_" in name and is_sparse:
                first, *values = values
                sparse.append((name.decode(), first))
                name = b""
            if values or name:
                dense.setdefault(name, []).extend(values)
        widths = (
            {name: len(values) for name, values in dense.items() if values}
            if widths is None
            else widths
        )
        if {name: len(values) for name, values in dense.items()} != widths:
            raise ValueError(line)
        if segmented is None and tokens(text):
            spans = sorted((int(m[1]), int(m[2])) for m in MARKER.finditer(text))
            covered = [i for first, last in spans for i in range(first, min(last, 99) + 1)]
            ends = bool(covered) and tokens(text)[-1].endswith(b"|")
            segmented = ends and covered == list(range(len(covered)))
        unmarked = MARKER.sub(lambda m: m[0] * (int(m[1]) > int(m[2])), text)
        words = tokens(unmarked if segmented else text)
        rows.append(
            (
                int(sentence),
                b" ".join(words).decode(),
                [x for name in widths for x in dense[name]],
                sparse,
            )
        )
    return sorted(rows, key=lambda row: row[0])


def plain_svmlight(data):
    rows, queries = [], {}
    if re.search(r"\r[ \t\r]*+[^\n]", data.decode()):
        raise ValueError(data)
    for line in data.split(b"\n"):
        if fields := tokens(line.partition(b"#")[0]):
            grade, query, *entries = fields
            pairs = [[number(part) for part in entry.split(b":")] for entry in entries]
            indices = [index for index, _ in pairs]
            if not query.startswith(b"qid:") or indices != sorted(
                {int(i) for i in indices if 0 <= i <= 2**53}
            ):
                raise ValueError(line)
            number(grade)
            rows.append(
                (
                    queries.setdefault(query, len(queries)),
                    None,
                    [],
                    [(str(int(i)), x) for i, x in pairs],
                )
            )
    return sorted(rows, key=lambda row: row[0])


def ours(name, data):
    chunk = Chunk(np.frombuffer(bytearray(data), np.uint8), "fuzz", 1, data.count(b"\n"))
    try:
        lists = pool(
            [piece() for piece in lookup("format", name).read(iter([chunk]), ReadSettings(), True)]
        )
    except RerankError:
        return None
    offsets, columns, values = lists.sparse.arrays
    sparse = [
        [(lists.sparse.names[columns[i]], values[i]) for i in range(*offsets[r : r + 2])]
        for r in range(lists.rows)
    ]
    texts = [None] * lists.rows if name == "svmlight" else lists.text.strings()
    return list(zip(lists.row_ids.tolist(), texts, lists.dense.tolist(), sparse, strict=True))


def same(a, b):
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return len(a) == len(b) and all(map(same, a, b))
    return math.isclose(a, b, rel_tol=1e-14, abs_tol=1e-250) if isinstance(a, float) else a == b


@pytest.mark.parametrize(("name", "plain"), [("moses", plain_moses), ("svmlight", plain_svmlight)])
def test_parsers_agree_with_plain_ones(name, plain):
    generator, accepted = random.Random(0), 0
    with limited_to(1):
        for _ in range(CASES):
            data = damaged(generator, generator.choice(SEEDS[name]))
            try:
                expected = plain(data) or None
            except ValueError:
                expected = None
            found = ours(name, data)
            # Four bars in a row, or a marker that runs into a separator, can be read two ways.
            assert same(found, expected) or re.search(rb"\|{4}", data), data
            accepted += found is not None
    assert 0.05 * CASES < accepted < 0.95 * CASES


@pytest.mark.parametrize("name", ["marian", "nematus", "cdec", "kaldi", "fairseq"])
def test_other_parsers_read_or_refuse(name):
    generator = random.Random(0)
    with limited_to(1):
        results = [ours(name, damaged(generator, SEEDS[name][0])) for _ in range(CASES // 10)]
    assert None in results
    assert all(np.isfinite(row[2]).all() for rows in results for row in rows or ())
    assert any(results)
