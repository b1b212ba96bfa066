"""Metrics, as statistics of rows that add up over a corpus. One file for each metric."""

from rerank.metrics.base import Metric, References
from rerank.metrics.bleu import Bleu

METRICS: dict[str, type[Metric]] = {"bleu": Bleu}

__all__ = ["METRICS", "Bleu", "Metric", "References"]
