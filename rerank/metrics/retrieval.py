"""A query's worth is the NDCG of the documents that it retrieves (Wang et al. 2013)."""

from dataclasses import dataclass

import numpy as np

from rerank.errors import RerankError
from rerank.formats.columns import find
from rerank.formats.trec import read_run
from rerank.lists import Lists
from rerank.metrics.graded import Gain, Ndcg, dcg
from rerank.ragged import offsets_of


@dataclass(frozen=True)
class Retrieval(Gain):
    """The run has a query for each row, named `input-rank`; the qrels have one for each input.

    As in trec_eval, ties go to the later document name, and the ideal has every judged document.
    """

    depth: int = 10
    gain: str = "linear"
    qrels: str | None = None
    run: str | None = None

    def _options(self, references: int) -> str:
        return f"gain:{self.gain}|empty:0"

    def values(self, lists: Lists) -> np.ndarray:
        if not (self.run and self.qrels):
            raise RerankError(f"{self.name} needs --run and --qrels")
        run, ndcg = read_run(self.run), Ndcg(self.name, 1, self.depth, self.gain, self.qrels)
        rows = find(run.queries.text, lists.row_keys())
        if rows.max(initial=-1) < 0:
            raise RerankError(f"{self.run} has no query of these lists; name queries as input-rank")
        ideal = np.repeat(ndcg.ideal(lists), lists.sizes)
        inputs = run.queries.partition(b"-", last=True)[0].text
        gains = ndcg.gains(ndcg.judgements.grades_of(inputs, run.documents.text))
        order = np.argsort(run.documents.text.strings())[::-1]
        order = order[np.argsort(rows[order], kind="stable")][np.count_nonzero(rows < 0) :]
        offsets = offsets_of(np.bincount(rows[order], minlength=lists.rows))
        found = dcg(gains[order], run.values[order], offsets, self.depth)
        return found / np.where(ideal > 0, ideal, 1)
