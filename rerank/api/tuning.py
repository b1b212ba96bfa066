"""`tune`: alternate decoding and training."""

import logging
import shlex
import shutil
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from functools import partial
from hashlib import sha256
from os import PathLike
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
    several,
)
from rerank.api.options import refuse_unused, require_used
from rerank.devices import isolated
from rerank.errors import NoSignal, RerankError
from rerank.formats.files import read_text
from rerank.formats.moses_ini import MosesIni, is_ini
from rerank.formats.outputs import (
    FilePath,
    claimed,
    protecting_inputs,
    updating,
    write_all,
    write_lines,
)
from rerank.formats.runs import HISTORY_FILE, MODEL_FILE, run_files
from rerank.metrics import metric_of
from rerank.metrics.judged import Judged
from rerank.parallel import limited_to
from rerank.scorers.model import Model
from rerank.scorers.to_moses import moses_ini
from rerank.settings import TuneSettings
from rerank.stores.sources import digest
from rerank.training.methods import method_named
from rerank.tuning.batch import tune_in_rounds
from rerank.tuning.decoders import Command, Decode, Decoder, Function
from rerank.tuning.moses import Moses
from rerank.tuning.online import tune_online
from rerank.tuning.rounds import Round, Rounds
from rerank.tuning.task import Task
from rerank.version import __version__

log = logging.getLogger("rerank")

# A run may resume with other values of these.
_INCIDENTAL = ("threads", "quiet", "timeout", "rounds", "passes", "memory")
_AS_UNSET = ("metric", "bleu"), ("tokenize", "none"), ("lowercase", False), ("derivations", "sum")


@dataclass(frozen=True)
class TuneResult:
    model: Model
    rounds: list[Round]
    path: Path  # The moses.ini, or the weights file if the start was not an ini


@protecting_inputs()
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
    _require_used(settings, decoder)
    inputs = as_sentences(source, domains)
    lines = as_aligned_lines(inputs.source or (), 0)
    texts, name = as_references(references, len(lines))
    if len(texts[0]) != len(lines) or not lines:
        counts = f"{len(texts[0])} lines, but {inputs.source_file} has {len(lines)}"
        raise RerankError(f"{name} has {counts}")
    metric = metric_of(settings).fitted(texts)
    task = Task(lines, inputs.labels and inputs.labels[: len(lines)], texts, metric)
    ini = _as_ini(init)

    path = Path(out, "moses.ini" if ini else "weights")
    names = MODEL_FILE, HISTORY_FILE, path.name
    with limited_to(settings.threads), claimed(out) as folder, ThreadPoolExecutor(1) as background:
        method = background.submit(method_named, settings.method)
        own = _as_decoder(decoder, ini, settings)
        try:
            start = Model(
                own.start_weights() if isinstance(own, Moses) else as_model(init).linear_weights()
            )
            fingerprint = _fingerprint(task, start, ini, settings)
            store = Rounds(folder / "rounds", fingerprint, _identity(decoder))
            ours = run_files(folder, names, overwrite or bool(store.files()))
            if overwrite:
                with updating(folder, store.files()):
                    pass
            if settings.online:
                learner = method.result()
                with isolated():
                    model, rounds, curve = tune_online(task, own, start, learner, store, settings)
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

        about = {"rerank": __version__, "metric": metric.signature(len(texts))}
        model = replace(model, about=model.about | about, remove=settings.remove)
        with updating(folder, ours, last=MODEL_FILE) as draft:
            history = [*curve, *map(asdict, rounds)]
            write_lines(draft / HISTORY_FILE, (msgspec.json.encode(e).decode() for e in history))
            model.save(draft)
            # Files of sparse weights are named by their content, so they replace nothing.
            text, files = moses_ini(model, ini, folder) if ini else (export(model, domain=""), {})
            write_all(files | {draft / path.name: text})
    return TuneResult(model, rounds, path)


def _train(judged: Judged, start: Model, by_domain: bool, settings: TuneSettings) -> Model:
    if not by_domain:
        judged = replace(judged, lists=judged.lists.without_labels())
    own = msgspec.structs.replace(
        settings, quiet=True, shrink=False, clusters=settings.clusters if by_domain else None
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


def _require_used(settings: TuneSettings, decoder: FilePath | Sequence[str] | Decode) -> None:
    is_moses = isinstance(decoder, str | PathLike)
    words = " ".join(map(str, decoder)) if isinstance(decoder, list | tuple) else ""
    require_used(settings)
    refuse_unused(
        settings,
        {
            "passes batch": ("online tuning", settings.online),
            "rounds sample trust held_out seeds polish epochs": ("rounds", not settings.online),
            "decoder_flags": ("Moses", is_moses),
            "size": ("Moses, or a command with {size}", is_moses or "{size}" in words),
            "timeout": ("a decoder that is a program", not callable(decoder)),
            "format candidates": ("a command", bool(words)),
            "memory shrink": ("train", False),
        },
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
    chosen = {name: value for name, value in chosen.items() if (name, value) not in _AS_UNSET}
    references = [reference.strings() for reference in task.references]
    return sha256(
        msgspec.json.encode(
            [task.source, task.labels, references, start.weights, ini and ini.lines, chosen]
        )
    ).hexdigest()


def _identity(decoder: FilePath | Sequence[str] | Decode) -> str:
    """A function's name; or a hash of the arguments, with programs and scripts by their content."""
    if callable(decoder):
        return getattr(decoder, "__qualname__", type(decoder).__qualname__)
    words = [str(word) for word in several(decoder, "decoder")]
    scripts = (word for word in words if word.endswith((".py", ".pl", ".sh")))
    programs = {word: Path(shutil.which(word) or word) for word in (words[0], *scripts)}
    hashes = {word: digest(path) for word, path in programs.items() if path.is_file()}
    return sha256(repr([hashes.get(word, word) for word in words]).encode()).hexdigest()
