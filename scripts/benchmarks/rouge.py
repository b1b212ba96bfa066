"""ROUGE for every test row, beside rouge-score row by row."""

import time
from collections.abc import Iterator
from itertools import product

from rouge_score.rouge_scorer import RougeScorer

import rerank
from benchmarks.harness import Bench, print_table
from rerank.data.texts import Texts
from rerank.formats.files import read_lines
from rerank.metrics.choice import metric_of
from rerank.settings import MetricSettings

_EVERY = 100  # rouge-score scores every 100th row, and its time is scaled up.


def run(bench: Bench) -> None:
    header = "Metric", "Stemmed", "Seconds", "rouge-score's seconds", "Times faster"
    print_table("ROUGE", header, _rows(bench))


def _rows(bench: Bench) -> Iterator[tuple]:
    lists = rerank.read_lists(bench.deen / "test.best100.out.gz")
    lines = read_lines(bench.deen / "test.en")
    references = [Texts.of(lines)]
    sample = list(zip(lists.texts, lists.row_ids.tolist(), strict=True))[::_EVERY]
    for name, stem in product(("rouge1", "rouge2", "rougeL"), (False, True)):
        metric = metric_of(MetricSettings(metric=name, stem=stem))
        peer = RougeScorer([name], use_stemmer=stem)
        metric.statistics(lists[0], references)  # Neither side's imports count.
        start = time.perf_counter()
        metric.statistics(lists, references)
        middle = time.perf_counter()
        for text, sentence in sample:
            peer.score(lines[sentence], text)
        ours, theirs = middle - start, (time.perf_counter() - middle) * _EVERY
        yield name, "yes" if stem else "no", f"{ours:.2f}", f"{theirs:.0f}", f"{theirs / ours:.0f}"
