"""Statistics for every test row, beside sacreBLEU row by row."""

import time
from collections.abc import Iterator

from sacrebleu.metrics import CHRF, TER

import rerank
from benchmarks.harness import Bench, print_table
from rerank.data.texts import Texts
from rerank.formats.files import read_lines
from rerank.metrics.choice import metric_of
from rerank.settings import MetricSettings

_EVERY = 50  # sacreBLEU scores every 50th row, and its time is scaled up.


def run(bench: Bench) -> None:
    print_table(
        "Metrics",
        ("Metric", "Seconds", "sacreBLEU's seconds", "Times faster", "First-best"),
        _rows(bench),
    )


def _rows(bench: Bench) -> Iterator[tuple]:
    lists = rerank.read_lists(bench.deen / "test.best100.out.gz")
    references = read_lines(bench.deen / "test.en")
    sample = list(zip(lists.text.strings(), lists.row_ids.tolist(), strict=True))[::_EVERY]
    for name, peer in (("chrf", CHRF()), ("ter", TER())):
        first = rerank.evaluate(lists.take(lists.offsets[:-1]), [references], metric=name)[
            "first-best"
        ].score
        start = time.perf_counter()
        metric_of(MetricSettings(metric=name)).statistics(lists, [Texts.of(references)])
        middle = time.perf_counter()
        for text, sentence in sample:
            peer.sentence_score(text, [references[sentence]])
        ours, theirs = middle - start, (time.perf_counter() - middle) * _EVERY
        yield name, f"{ours:.2f}", f"{theirs:.0f}", f"{theirs / ours:.0f}", f"{first:.2f}"
