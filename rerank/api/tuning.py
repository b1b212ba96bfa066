"""`tune`: alternate decoding and training."""

import logging
import shlex
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any

import msgspec

from rerank.api.exporting import export
from rerank.api.fitting import fit_lists
from rerank.api.inputs import (
    Lines,
    ModelLike,
    ReferencesLike,
    as_aligned_lines,
    as_model,
    as_references,
    as_sentences,
    as_settings,
)
from rerank.api.result import HISTORY_FILE, require_free
from rerank.errors import NoSignal, RerankError
from rerank.formats.files import FilePath, read_text, write_lines
from rerank.formats.moses_ini import MosesIni, is_ini
from rerank.metrics import metric_of
from rerank.metrics.judged import Judged
from rerank.parallel import limited_to
from rerank.scorers.model import Model
from rerank.scorers.model_file import MODEL_FILE
from rerank.settings import TuneSettings
from rerank.training.methods import method_named
from rerank.tuning.batch import tune_in_rounds
from rerank.tuning.decoders import Command, Decode, Decoder, Function
from rerank.tuning.moses import Moses
from rerank.tuning.online import tune_online
from rerank.tuning.rounds import Round, Rounds
from rerank.tuning.task import Task

log = logging.getLogger("rerank")

# A run may resume with other values of these.
_INCIDENTAL = ("threads", "quiet", "timeout", "rounds", "passes", "memory")


@dataclass(frozen=True)
class TuneResult:
    model: Model
    rounds: list[Round]
    path: Path  # The moses.ini, or the weights file if the start was not an ini


def tune(
    decoder: FilePath | Sequence[str] | Decode,
    source: Lines,
    references: ReferencesLike,
    *,
    init: ModelLike,
    out: FilePath,
    domains: Lines | None = None,
    overwrite: bool = False,
    settings: TuneSettings | None = None,
    **options: Any,
) -> TuneResult:
    """Tune a decoder's weights. A run that was stopped resumes from its last finished round.

    Args:
        decoder: the path of Moses; or a command as a list of arguments, with {weights} and
            optionally {source}, {nbest} and {size}; or a function `(sentences, weights)` that
            returns `Lists` or an n-best file.
        init: start weights. For Moses, its moses.ini.
        out: the folder for the rounds and the result.
        options: fields of `TuneSettings`.
    """
    settings = as_settings(TuneSettings, settings, options)
    _require_support(settings, domains is not None)
    inputs = as_sentences(source, domains)
    lines = as_aligned_lines(inputs.source or (), 0)
    texts, name = as_references(references, len(lines))
    if len(texts[0]) != len(lines) or not lines:
        counts = f"{len(texts[0])} lines, but {inputs.source_file} has {len(lines)}"
        raise RerankError(f"{name} has {counts}")
    task = Task(lines, inputs.labels and inputs.labels[: len(lines)], texts, metric_of(settings))
    ini = _as_ini(init)

    with limited_to(settings.threads), ThreadPoolExecutor(1) as background:
        method = background.submit(method_named, settings.method)
        own = _as_decoder(decoder, ini, settings)
        try:
            start = Model(
                own.start_weights() if isinstance(own, Moses) else as_model(init).linear_weights()
            )
            store = Rounds(Path(out, "rounds"), _fingerprint(task, start, ini, settings))
            _claim(Path(out), store, overwrite)
            if settings.online:
                model, rounds, curve = tune_online(
                    task, own, start, method.result(), store, settings
                )
            else:
                train = partial(_train, settings=settings)
                (model, rounds), curve = (
                    tune_in_rounds(task, own, start, train, store, settings),
                    [],
                )
                if not rounds[-1].settled:
                    log.warning(
                        "the weights had NOT settled after %d rounds; raise --rounds to go on",
                        len(rounds),
                    )
        finally:
            own.close()
            own.release()

    history = [*curve, *map(asdict, rounds)]
    write_lines(Path(out, HISTORY_FILE), [msgspec.json.encode(entry).decode() for entry in history])
    model.save(out)
    path = Path(out, "moses.ini" if ini else "weights")
    export(model, template=ini.path if ini else None, out=path, domain=None if ini else "")
    return TuneResult(model, rounds, path)


def _train(judged: Judged, start: Model, by_domain: bool, settings: TuneSettings) -> Model:
    if not by_domain:
        judged = replace(judged, lists=judged.lists.without_labels())
    own = msgspec.structs.replace(
        settings, quiet=True, clusters=settings.clusters if by_domain else None
    )
    try:
        return fit_lists(judged, start, own).model
    except NoSignal as error:
        raise RerankError(
            f"{error}, in the lists of {len(judged.lists)} sentences; a larger --sample may help"
        ) from None


def _require_support(settings: TuneSettings, labelled: bool) -> None:
    if settings.scorer == "mlp" or settings.mixture or settings.extend:
        raise RerankError("a decoder takes plain weights, so tune allows no mlp, mixture or extend")
    if (
        settings.scores
        or settings.gains
        or settings.run
        or not metric_of(settings).needs_references
    ):
        raise RerankError(
            "files of scores or gains cannot describe lists that are yet to be decoded"
        )
    if settings.feature:
        raise RerankError("a decoder cannot compute added features, so tune takes none; use train")
    if settings.cross_validate:
        raise RerankError("cross_validate is for train; tune would have to decode for every fold")
    if labelled and settings.clusters:
        raise RerankError("give domains or clusters, not both")
    if settings.online and (labelled or settings.clusters):
        raise RerankError("online tuning fits one weight vector, and takes no domains")
    if settings.online and not method_named(settings.method).learner:
        raise RerankError(
            "online tuning needs the method adagrad, perceptron, mira or relative-margin"
        )


def _as_ini(init: ModelLike) -> MosesIni | None:
    if isinstance(init, str | Path) and Path(init).is_file() and is_ini(text := read_text(init)):
        return MosesIni(text, init)
    return None


def _as_decoder(
    decoder: FilePath | Sequence[str] | Decode, ini: MosesIni | None, settings: TuneSettings
) -> Decoder:
    if callable(decoder):
        return Function(decoder)
    if isinstance(decoder, Sequence) and not isinstance(decoder, str):
        return Command(list(map(str, decoder)), settings)
    if ini is None:
        raise RerankError("init: Moses needs its moses.ini")
    return Moses(
        decoder, ini, split_arguments(settings.decoder_flags), settings.size, settings.timeout
    )


def split_arguments(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise RerankError(f"cannot split {text!r} into arguments: {error}") from None


def _fingerprint(task: Task, start: Model, ini: MosesIni | None, settings: TuneSettings) -> str:
    # Leaving out defaults lets a run resume under a release that has more options.
    chosen = {
        field.name: getattr(settings, field.name)
        for field in msgspec.structs.fields(TuneSettings)
        if field.name not in _INCIDENTAL and getattr(settings, field.name) != field.default
    }
    references = [reference.strings() for reference in task.references]
    return sha256(
        msgspec.json.encode(
            [task.source, task.labels, references, start.weights, ini and ini.lines, chosen]
        )
    ).hexdigest()


def _claim(out: Path, store: Rounds, overwrite: bool) -> None:
    if overwrite:
        store.clear()
    elif not any(store.folder.glob("*/round.json")):
        require_free(out, overwrite, (MODEL_FILE, HISTORY_FILE, "moses.ini", "weights"))
