"""`apply` and `rank`: rerank lists with a model."""

from dataclasses import dataclass, replace
from io import BytesIO
from typing import IO, Any

import numpy as np

from rerank.data import Lists, Texts, argmax, descending, positions
from rerank.errors import RerankError, listed, option
from rerank.features.annotator import Annotator
from rerank.formats.ranked import WRITERS, best_lines
from rerank.formats.references import Lines, as_inputs, last_id
from rerank.metrics.tokenize import without_markup
from rerank.runtime.threads import limited_to
from rerank.scorers import Model, ModelLike, as_trained
from rerank.settings import ApplySettings, refuse_unused, settings_of
from rerank.storage.loading import ListsLike, Loader, rereadable

_RANKINGS = "records", "nbest", "jsonl", "trec"


@dataclass(frozen=True, repr=False)
class Ranking:
    best: list[int]  # For each input, an index into its candidates as given; −1 if it has none
    scores: np.ndarray  # For every row, in the order given
    texts: list[str]  # Each input's best; "" if it has none

    def __repr__(self) -> str:
        return f"<Ranking of {len(self.scores):,} rows; best: {listed(self.best)}>"


def rank(
    model: ModelLike | None,
    nbest: ListsLike,
    *,
    source: Lines | None = None,
    domains: Lines | None = None,
    settings: ApplySettings | None = None,
    **options: Any,
) -> Ranking:
    """Each input's best candidate, and every row's score. The arguments are those of `apply`."""
    settings = settings_of(ApplySettings, settings, options)
    refuse_unused(settings, {"output": ("apply", False)})
    return _Ranker(model, nbest, source, domains, settings).ranking()


def apply(
    model: ModelLike | None,
    nbest: ListsLike,
    *,
    source: Lines | None = None,
    domains: Lines | None = None,
    settings: ApplySettings | None = None,
    **options: Any,
) -> Any:
    """The best text for each sentence id from 0, and "" where there is no list.

    `source` gives the number of inputs, in case the last ones have no list. A model with domains
    routes by it, unless `domains` labels each input. `options` are fields of `ApplySettings`; with
    `output`, the lines are those of that form, and "records" gives a table in memory back as its
    own kind. Without a model, rows rank by the sum of `feature`.
    """
    settings = settings_of(ApplySettings, settings, options)
    ranker, output = _Ranker(model, nbest, source, domains, settings), BytesIO()
    if not ranker.loader.paths and settings.output == "best":
        return ranker.ranking().texts
    if not ranker.loader.paths and settings.output == "records":
        with limited_to(settings.threads):
            return next(ranker.loader.records(ranker.edits))
    ranker.write(output, keeps_breaks=True)
    if output.getvalue().startswith(b"PAR1") and settings.output == "records":
        from pyarrow import parquet

        return parquet.read_table(output)
    return Texts.from_hidden(output.getvalue()).strings()


def write_reranked(
    model: ModelLike | None,
    nbest: ListsLike,
    file: IO[bytes],
    *,
    source: Lines | None = None,
    domains: Lines | None = None,
    settings: ApplySettings | None = None,
    **options: Any,
) -> None:
    """Rerank block by block, in bounded memory. Nothing is written if the input has a fault."""
    _Ranker(model, nbest, source, domains, settings_of(ApplySettings, settings, options)).write(
        file
    )


class _Ranker:
    def __init__(
        self,
        model: ModelLike | None,
        nbest: ListsLike,
        source: Lines | None,
        domains: Lines | None,
        settings: ApplySettings,
    ) -> None:
        self.model = None if model is None else Model.of(model, settings.scorer).using(settings)
        self.settings = settings = as_trained(settings, [self.model])
        self.named = Annotator.of(settings)
        if not (self.model or self.named):
            raise RerankError(f"apply needs a model, or a {option('feature')} to rank by")
        annotator = self.named.for_weights(self.model.added) if self.model else self.named
        if unused := [
            r
            for label, r in self.named.specs.items()
            if label not in annotator.specs and r not in annotator.specs.values()
        ]:
            raise RerankError(
                f"the model has no weight for {listed(unused)}; train with the feature"
            )
        self.has_module = bool(self.model and self.model.has_module)
        uses = {
            "top": ("an output of several rows", settings.output in _RANKINGS),
            "gains": ("metrics", False),
            "scorer": ("a model that was trained with a module", self.has_module),
        }
        refuse_unused(settings, uses)
        verbatim = settings.output == "nbest" or bool(self.model and self.model.corpus)
        annotator.checked(bool(self.model and self.model.has_encoder))
        self.loader = Loader(nbest, settings, as_inputs(source, domains), annotator, verbatim)

    def scored(self, lists: Lists) -> tuple[Lists, np.ndarray]:
        model = self.model or Model.of_features(lists, list(self.named.specs))
        clean = replace(lists, text=without_markup(lists.text, self.settings.remove))
        # Corpus weights need the text as it was decoded.
        return clean, model.row_scores(lists if model.corpus else clean, self.settings.decode)

    def ranking(self) -> Ranking:
        with limited_to(self.settings.threads):
            lists, scores = self.scored(self.loader.read(distinct=False))
        rows, count = argmax(scores, lists.offsets), last_id(lists) + 1
        indices = rows - lists.offsets[:-1]
        if "place" in lists.extras:  # A row's index is how many of its list came before it.
            earlier = lists.extras["place"] < lists.extras["place"][rows].repeat(lists.sizes)
            indices = np.add.reduceat(earlier, lists.offsets[:-1], dtype=np.int64)
        count = count if lists.inputs.keys else max(count, lists.inputs.count or 0)
        best, texts = np.full(count, -1), np.full(count, "", object)
        best[lists.ids], texts[lists.ids] = indices, lists.text.take(rows).strings()
        return Ranking(best.tolist(), lists.in_input_order(scores), texts.tolist())

    def edits(self, lists: Lists) -> Any:
        from rerank.formats.tables.editing import Edits

        scores, ranks = self.scored(lists)[1], np.empty(lists.rows, np.int64)
        ranks[descending(scores, lists.offsets)] = positions(lists.offsets) + 1
        return Edits(
            {"rerank_score": scores, "rerank_rank": ranks},
            ranks <= (self.settings.top or lists.rows),
        )

    def write(self, file: IO[bytes], keeps_breaks: bool = False) -> None:
        output, top = self.settings.output, self.settings.top

        def written(lists: Lists) -> np.ndarray:
            lists, scores = self.scored(lists)
            if output == "best":
                return best_lines(lists, argmax(scores, lists.offsets), keeps_breaks)
            return WRITERS[output](lists, scores, top).data

        with limited_to(self.settings.threads):
            if output != "records":
                self.loader.write(written, file, b"\n" * (output == "best"), alone=self.has_module)
            elif self.loader.paths:
                with rereadable(self.loader.nbest) as nbest:
                    file.writelines(
                        replace(self.loader, nbest=nbest).records(self.edits, alone=self.has_module)
                    )
            else:
                raise RerankError("a table in memory has no file format; apply gives it back")
