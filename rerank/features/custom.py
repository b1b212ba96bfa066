"""A user's own feature: `function(texts, source)` gives a number for each text of one list."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from rerank.data import MAX_MAGNITUDE, Lists
from rerank.errors import RerankError

Function = Callable[[list[str], str | None], Sequence[float]]


def custom_column(function: Function, name: str, lists: Lists) -> np.ndarray:
    texts, source, column = lists.text.strings(), lists.inputs.source, np.empty(lists.rows)
    for id_, (start, stop) in zip(lists.ids.tolist(), pairwise(lists.offsets), strict=True):
        where = f"the feature {name}, on sentence {id_}"
        try:
            values = np.asarray(
                function(texts[start:stop], source[id_] if source else None), np.float64
            )
        except Exception as error:
            raise RerankError(f"{where}, failed: {error!r}") from error
        if values.shape != (stop - start,) or not (np.abs(values) <= MAX_MAGNITUDE).all():
            raise RerankError(
                f"{where}, must give a finite number for each of {stop - start} texts"
            )
        column[start:stop] = values
    return column
