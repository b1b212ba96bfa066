"""The speed of agreement between rows, and of lists as tables."""

import json
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import csv, parquet

import rerank
from benchmarks.breadth import seconds
from benchmarks.harness import RERANK, Bench, execute, print_table
from rerank.data import column_names
from rerank.formats.outputs import write_lines

_EVERY = 20


def agreement(bench: Bench) -> None:
    print_table("Agreement on deen's test lists", ("Utility", "Seconds"), _pairwise(bench))


def tables(bench: Bench) -> None:
    header = "Format", "MB", "`apply`", "API", "`--output records`", "10 × rows", "Its MB"
    print_table("Tables", header, _table_rows(bench))


def _pairwise(bench: Bench) -> Iterator[tuple]:
    lists = rerank.read_lists(bench.deen / "test.best100.out.gz")
    for feature in ("mbr:chrf", "mbr:bleu", "mbr:wer", "vote"):
        rerank.annotate(lists[:1], feature=feature)
        yield f"`{feature}`", f"{seconds(partial(rerank.annotate, lists, feature=feature)):.2f}"
    if find_spec("fastchrf"):
        from fastchrf import pairwise_chrf  # type: ignore[import-not-found]

        texts = [own.texts for own in lists[::_EVERY]]
        yield "fastChrF, scaled up", f"{_EVERY * seconds(partial(pairwise_chrf, texts, texts)):.0f}"


def _table_rows(bench: Bench) -> Iterator[tuple]:
    lists, folder = rerank.read_lists(bench.runs[-1], distinct=False), bench.folder("tables")
    names = [name.replace("[", "").replace("]", "") for name in column_names(lists.layout)]
    write_lines(weights := folder / "weights", (f"{name}= 1" for name in names))
    columns = {"text": lists.texts, **dict(zip(names, lists.dense.T, strict=True))}
    savers: dict[str, Callable[[Any, Path], None]] = {
        "jsonl": lambda table, path: write_lines(path, _json_lines(table)),
        "csv": csv.write_csv,
        "parquet": parquet.write_table,
    }
    copies = [pa.table({"id": lists.row_ids + n * len(lists), **columns}) for n in range(10)]
    for suffix, save in savers.items():
        save(copies[0], small := folder / f"small.{suffix}")
        save(pa.concat_tables(copies), large := folder / f"large.{suffix}")
        command = *RERANK, "apply", "--model", weights, "--out", folder / f"out.{suffix}", "--nbest"
        plain, records = (
            bench.timed(*command, small, *more) for more in ((), ("--output", "records"))
        )
        rerank.apply(weights, small)
        inside, scaled = seconds(partial(rerank.apply, weights, small)), execute(*command, large)
        times = (f"{t:.2f}" for t in (plain.seconds, inside, records.seconds, scaled.seconds))
        yield f"`{suffix}`", f"{small.stat().st_size / 1e6:.0f}", *times, f"{scaled.megabytes:.0f}"
        large.unlink()


def _json_lines(table: Any) -> Iterator[str]:
    for batch in table.to_batches(10_000):
        yield from (json.dumps(row, separators=(",", ":")) for row in batch.to_pylist())
