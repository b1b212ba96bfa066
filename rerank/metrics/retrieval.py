"""A query's worth is the NDCG of the documents that it retrieves (Wang et al. 2013)."""

from dataclasses import dataclass

import numpy as np

from rerank.errors import RerankError
from rerank.formats.columns import find
from rerank.formats.trec import read_qrels, read_run
from rerank.lists import Lists
from rerank.metrics.graded import Gain, dcg, graded_gains
from rerank.ragged import offsets_of
from rerank.texts import paste


@dataclass(frozen=True)
class Retrieval(Gain):
    """The run has a query for each row, named `input-rank`; the qrels have one for each input.

    As in trec_eval, ties go to the later document name, and the ideal has every judged document.
    """

    depth: int = 10
    run: str | None = None
    qrels: str | None = None
    conventions = "gain:exp|empty:0"

    def values(self, lists: Lists) -> np.ndarray:
        if not (self.run and self.qrels):
            raise RerankError(f"{self.name} needs --run and --qrels")
        run, qrels, inputs = read_run(self.run), read_qrels(self.qrels), lists.keys()
        rows, judged_lists = (
            find(run.queries.text, lists.row_keys()),
            find(qrels.queries.text, inputs),
        )
        for path, found, naming in (
            (self.run, rows, "input-rank"),
            (self.qrels, judged_lists, "the inputs"),
        ):
            if found.max(initial=-1) < 0:
                raise RerankError(f"{path} has no query of these lists; name queries as {naming}")

        gains = graded_gains(qrels.values)
        order = _grouped(np.arange(len(gains)), judged_lists)
        offsets = offsets_of(np.bincount(judged_lists[order], minlength=len(lists)))
        ideal = np.repeat(dcg(gains[order], gains[order], offsets, self.depth), lists.sizes)

        asked = paste(run.queries.partition(b"-", last=True)[0].text, " ", run.documents.text)
        found = np.append(gains, 0)[
            find(asked, paste(qrels.queries.text, " ", qrels.documents.text))
        ]
        order = _grouped(np.argsort(run.documents.text.strings())[::-1], rows)
        offsets = offsets_of(np.bincount(rows[order], minlength=lists.rows))
        return dcg(found[order], run.values[order], offsets, self.depth) / np.where(
            ideal > 0, ideal, 1
        )


def _grouped(order: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """`order`, sorted by group without disturbing it otherwise, and without group −1."""
    order = order[groups[order] >= 0]
    return order[np.argsort(groups[order], kind="stable")]
