"""`report`: what a model has learnt, as a web page."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from rerank.api.evaluating import compare, read_for
from rerank.api.inputs import (
    Lines,
    ListsLike,
    ModelLike,
    ReferencesLike,
    as_model,
    name_of,
    with_annotator,
)
from rerank.api.result import TrainResult
from rerank.errors import RerankError
from rerank.evaluation.analysis import Analysis
from rerank.evaluation.report import render
from rerank.formats.files import read_text
from rerank.formats.outputs import FilePath, protecting_inputs, write_text
from rerank.formats.runs import HISTORY_FILE
from rerank.parallel import limited_to
from rerank.settings import EvaluateSettings


@protecting_inputs()
def report(
    run: TrainResult | ModelLike,
    nbest: ListsLike,
    references: ReferencesLike | None = None,
    *,
    out: FilePath | None = None,
    source: Lines | None = None,
    domains: Lines | None = None,
    settings: EvaluateSettings | None = None,
    **options: Any,
) -> str:
    """A self-contained HTML page on how a run's model ranks these lists. Also written to `out`."""
    settings, annotator = with_annotator(EvaluateSettings, settings, options)
    model, history = (
        (run.model, run.history) if isinstance(run, TrainResult) else (as_model(run), _history(run))
    )
    with limited_to(settings.threads):
        judged = read_for([model], nbest, references, source, domains, annotator, settings)
        evaluation = compare(judged, {"model": model}, settings)
        first = (
            judged[0]
            if model.domains.weights
            else replace(judged[0], lists=judged[0].lists.without_labels())
        )
        page = render(name_of(run, "Model"), Analysis(model, first), evaluation, history)
    if out is not None:
        write_text(out, page)
    return page


def _history(run: object) -> list[dict[str, Any]]:
    if not (isinstance(run, str | Path) and Path(run, HISTORY_FILE).exists()):
        return []
    try:
        return msgspec.json.Decoder(dict[str, Any]).decode_lines(read_text(Path(run, HISTORY_FILE)))
    except msgspec.DecodeError as error:
        raise RerankError(f"{Path(run, HISTORY_FILE)}: {error}") from None
