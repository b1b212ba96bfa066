"""ROUGE for every test row, beside rouge-score row by row."""

from collections.abc import Iterator

from rouge_score.rouge_scorer import RougeScorer

import rerank
from benchmarks.harness import Bench, seconds_of, table, with_version
from rerank.data.texts import Texts
from rerank.formats.files import read_lines
from rerank.metrics.choice import metric_of
from rerank.settings import MetricSettings

TITLE = "ROUGE"
_EVERY = 100


def run(bench: Bench) -> Iterator[str]:
    lists = rerank.read_lists(bench.deen / "test.best100.out.gz")
    lines = read_lines(bench.deen / "test.en")
    yield f"""
        Statistics for `deen`'s {lists.rows:,} test rows, once they are read, beside
        {with_version("rouge-score")}. Its time is that of every {_EVERY}th row, scaled up.
    """
    rows = (_row(name, lists, lines) for name in ("rouge1", "rouge2", "rougeL"))
    yield table(("Metric", "Seconds", "Peer's seconds", "Times faster"), rows)


def _row(name: str, lists: rerank.Lists, lines: list[str]) -> tuple[str, ...]:
    metric, references = metric_of(MetricSettings(metric=name)), [Texts.of(lines)]
    metric.statistics(lists[0], references)  # Neither side's imports count.
    own = seconds_of(metric.statistics, lists, references)
    sample = list(zip(lists.texts, lists.row_ids.tolist(), strict=True))[::_EVERY]
    scorer = RougeScorer([name])
    peer = _EVERY * seconds_of(lambda: [scorer.score(lines[i], text) for text, i in sample])
    return name, f"{own:.2f}", f"{peer:.1f}", f"{peer / own:.0f}"
