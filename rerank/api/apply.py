"""`apply` and `rank`: rerank lists with a model."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from io import BytesIO
from typing import IO, Any

import numpy as np

from rerank.answers import Answers
from rerank.data import Lists, Texts, argmax, descending, positions
from rerank.errors import RerankError, listed, option
from rerank.features.annotator import Annotator
from rerank.features.answers import answers_of
from rerank.formats.ranked import WRITERS, Scored, best_lines
from rerank.formats.references import Lines, as_inputs, last_id
from rerank.metrics.tokenize import without_markup
from rerank.runtime.threads import limited_to
from rerank.scorers import Model, ModelLike, as_trained
from rerank.scorers.confidence import Confidence
from rerank.settings import ApplySettings, refuse_unused, settings_of
from rerank.storage.loading import ListsLike, Loader, rereadable

_RANKINGS = "records", "nbest", "jsonl", "trec"


@dataclass(frozen=True, repr=False)
class Ranking:
    """An input has no best candidate if it has none at all, or if the model abstains."""

    best: list[int]  # For each input, an index into its candidates as given, or −1
    scores: np.ndarray  # For every row, in the order given
    texts: list[str]  # Each input's best, or ""
    # A caller who never asks for the confidence does not wait for it.
    _confidence: Callable[[], list[float]] | None = field(default=None, compare=False)

    @cached_property
    def confidence(self) -> list[float] | None:
        """For each input, the probability that its top row is right, or that row's expected score;
        NaN without candidates. None if the model has no confidence."""
        return self._confidence() if self._confidence else None

    def __getstate__(self) -> dict[str, Any]:
        return {"confidence": self.confidence, **vars(self), "_confidence": None}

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
    `output`, the lines are those of that form: "answer" gives only the best text's final answer,
    and "records" gives a table in memory back as its own kind. With `min_confidence`, a pick that
    is less sure gives "". Without a model, rows rank by the sum of `feature`.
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
        has_module = bool(self.model and self.model.has_module)
        uses = {
            "top": ("an output of several rows", settings.output in _RANKINGS),
            "min_confidence": (
                "an output that can leave an input out",
                settings.output != "scores",
            ),
            "gains": ("metrics", False),
            "scorer": ("a model that was trained with a module", has_module),
        }
        refuse_unused(settings, uses)
        self.confidence = self.model.confidence if self.model else None
        _require_confidence(self.confidence, settings.min_confidence)
        verbatim = settings.output == "nbest" or bool(self.model and self.model.corpus)
        annotator.checked(bool(self.model and self.model.has_encoder))
        # A module may not be safe in threads, and the first block decides how answers are found.
        self.alone = has_module or annotator.gives_answers
        self.loader = Loader(nbest, settings, as_inputs(source, domains), annotator, verbatim)

    def scored(self, lists: Lists) -> Scored:
        model = self.model or Model.of_features(lists, list(self.named.specs))
        remove = self.settings.remove
        clean = replace(lists, text=without_markup(lists.text, remove)) if remove else lists
        # Corpus weights need the text as it was decoded.
        scores = model.row_scores(lists if model.corpus else clean, self.settings.decode)
        scored, least = Scored(clean, scores, self.settings.top), self.settings.min_confidence
        if least is None or not self.confidence:
            return scored
        is_sure = self.confidence.reaches(self.pick_confidences(scored), least)
        return replace(scored, abstains=~is_sure)

    def answers(self, lists: Lists) -> Answers:
        signature = self.model.about.get("metric", "") if self.model else ""
        return answers_of(lists, signature, self.loader.annotator)

    def pick_confidences(self, scored: Scored) -> np.ndarray:
        assert self.confidence
        answers = self.answers(scored.lists) if self.confidence.is_probability else None
        return self.confidence.of_picks(scored.lists, scored.scores, answers)

    def detailed(self, lists: Lists) -> Scored:
        """With each row's confidence and answer, where there are any."""
        scored, fields = self.scored(lists), {}
        answers = self.answers(scored.lists)
        if self.confidence:
            fields["confidence"] = self.confidence.of_rows(scored.lists, scored.scores, answers)
        if answers.is_extracted:
            fields["answer"] = np.array(answers.texts.strings(), object)
            fields["answer"][~answers.given] = None
        return replace(scored, fields=fields)

    def ranking(self) -> Ranking:
        with limited_to(self.settings.threads):
            scored = self.scored(self.loader.read(distinct=False))
        lists = scored.lists
        rows, count = argmax(scored.scores, lists.offsets), last_id(lists) + 1
        indices = rows - lists.offsets[:-1]
        if "place" in lists.extras:  # A row's index is how many of its list came before it.
            earlier = lists.extras["place"] < lists.extras["place"][rows].repeat(lists.sizes)
            indices = np.add.reduceat(earlier, lists.offsets[:-1], dtype=np.int64)
        if scored.abstains is not None:
            indices[scored.abstains] = -1
        count = count if lists.inputs.keys else max(count, lists.inputs.count or 0)

        def by_input(values: Any, absent: object) -> list:
            filled = np.full(count, absent, object)
            filled[lists.ids] = values
            return filled.tolist()

        def confidence() -> list[float]:
            return by_input(self.pick_confidences(scored), np.nan)

        return Ranking(
            by_input(indices, -1),
            lists.in_input_order(scored.scores),
            by_input(scored.best(lists.text).strings(), ""),
            confidence if self.confidence else None,
        )

    def edits(self, lists: Lists) -> Any:
        from rerank.formats.tables.editing import Edits

        scored, ranks = self.detailed(lists), np.empty(lists.rows, np.int64)
        ranks[descending(scored.scores, lists.offsets)] = positions(lists.offsets)
        fields = {"score": scored.scores, "rank": ranks + 1, **scored.fields}
        return Edits({f"rerank_{name}": own for name, own in fields.items()}, scored.keeps(ranks))

    def write(self, file: IO[bytes], keeps_breaks: bool = False) -> None:
        output = self.settings.output

        def written(lists: Lists) -> np.ndarray:
            scored = self.detailed(lists) if output == "jsonl" else self.scored(lists)
            if output in WRITERS:
                return WRITERS[output](scored).data
            texts = scored.lists.text if output == "best" else self.answers(scored.lists).texts
            return best_lines(lists.ids, scored.best(texts), keeps_breaks)

        with limited_to(self.settings.threads):
            if output != "records":
                filler = b"" if output in WRITERS else b"\n"
                self.loader.write(written, file, filler, alone=self.alone)
            elif self.loader.paths:
                with rereadable(self.loader.nbest) as nbest:
                    file.writelines(
                        replace(self.loader, nbest=nbest).records(self.edits, alone=self.alone)
                    )
            else:
                raise RerankError("a table in memory has no file format; apply gives it back")


def _require_confidence(confidence: Confidence | None, least: float | None) -> None:
    if least is None:
        return
    if confidence is None:
        raise RerankError(
            f"{option('min_confidence')} needs a model that has a confidence; plain weights, "
            "features and older models have none, so train one"
        )
    if confidence.is_probability and not 0 <= least <= 1:
        raise RerankError(f"{option('min_confidence')} is a probability from 0 to 1, not {least:g}")
