"""What fine-tuning an encoder gains."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import rerank
from benchmarks.harness import RERANK, Bench, print_table
from rerank.formats.files import read_lines, read_text

_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
_CROSS_ENCODER = "cross-encoder/ms-marco-MiniLM-L6-v2"
_DEPTH, _CUTOFF = 20, 10


def speech(bench: Bench) -> None:
    train, test = (bench.data / f"hyporadise/{part}_atis.json.gz" for part in ("train", "test"))
    out = bench.folder("encoder") / "model"
    flags = "--metric", "wer", "--scorer", f"encoder:{_ENCODER}", "--device", bench.device
    run = bench.timed(*RERANK, "train", "--nbest", train, *flags, "--out", out, "--overwrite")
    print(f"\nHyPoradise, trained in {run.seconds:.0f} s\n")
    print(rerank.evaluate(test, None, out, device=bench.device))


def search(bench: Bench) -> None:
    title = f"Cranfield: BM25's top {_DEPTH}, on every third query"
    print_table(
        title, ("Ranking", f"NDCG@{_CUTOFF}"), _search(bench.data / "cranfield", bench.device)
    )


def _search(folder: Path, device: str) -> Iterator[tuple[str, str]]:
    """Gains are linear, and the ideal ranking has all the judged documents, as in trec_eval."""
    import bm25s

    documents, queries = _records(folder / "cran.all.1400.gz"), _records(folder / "cran.qry")
    grades = np.zeros((len(queries), len(documents)))
    for query, document, code in (
        map(int, x.split()) for x in read_lines(folder / "cranqrel") if x
    ):
        grades[query - 1, document - 1] = 5 - code if code > 0 else 0  # Code 1 is the best.
    index, quietly = bm25s.BM25(), {"show_progress": False}
    index.index(bm25s.tokenize(documents, stopwords="en_plus", **quietly), **quietly)
    terms = bm25s.tokenize(queries, stopwords="en_plus", **quietly)
    found, matches = index.retrieve(terms, k=_DEPTH, **quietly)
    gains, is_test = np.take_along_axis(grades, found, 1), np.arange(len(queries)) % 3 == 0

    def part(chosen: np.ndarray) -> dict[str, Any]:
        texts = np.array(documents, object)[found[chosen]].tolist()
        lists = rerank.Lists.from_candidates(texts, matches[chosen], ["bm25"], gains=gains[chosen])
        source = np.array(queries, object)[chosen].tolist()
        return {"nbest": lists, "source": source, "device": device, "quiet": True}

    def ndcg(scores: np.ndarray) -> str:
        order = np.argsort(-scores.reshape(-1, _DEPTH), kind="stable")
        ranked, ideal = np.take_along_axis(gains[is_test], order, 1), -np.sort(-grades[is_test])
        discounts = 1 / np.log2(2 + np.arange(_CUTOFF))
        ratios = ranked[:, :_CUTOFF] @ discounts / (ideal[:, :_CUTOFF] @ discounts)
        return f"{ratios.mean():.3f}"

    def trained(**options: Any) -> str:
        how: Any = {"metric": f"ndcg@{_CUTOFF}", "ndcg_gain": "linear", "method": "ndcg"}
        model = rerank.train(**part(~is_test), **how, **options).model
        return ndcg(rerank.rank(model, **part(is_test)).scores)

    feature = f"cross-encoder:{_CROSS_ENCODER}"
    yield "BM25", ndcg(matches[is_test])
    yield "The cross-encoder", ndcg(rerank.rank(None, **part(is_test), feature=feature).scores)
    yield "Both, with trained weights", trained(feature=feature)
    yield "Both, fine-tuned for an epoch", trained(scorer=f"encoder:{_CROSS_ENCODER}", epochs=1)


def _records(path: Path) -> list[str]:
    """Each .W field. Queries and documents are numbered by position."""
    records = re.split(r"^\.I ", read_text(path), flags=re.MULTILINE)[1:]
    return [" ".join(record.partition(".W")[2].split()) for record in records]
