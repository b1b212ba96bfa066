"""What callers pass, whether files or objects, as lists, references and models."""

import logging
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import msgspec
import numpy as np
from msgspec import structs

from rerank.errors import RerankError, at_line, listed
from rerank.features.annotator import Annotator
from rerank.formats import reading
from rerank.formats.files import display_name, read_lines
from rerank.formats.keyed import in_order_of
from rerank.formats.outputs import FilePath
from rerank.lists import Lists
from rerank.metrics import Metric
from rerank.metrics.judged import Judged
from rerank.scorers.model import Model
from rerank.sentences import Sentences
from rerank.settings import FeatureSettings, Options, ReadSettings, validated
from rerank.stores.store import is_store, stored_lists
from rerank.texts import Texts
from rerank.weights import Weights

log = logging.getLogger("rerank")

ListsLike = Lists | FilePath | Sequence[FilePath]
# One reference for each input: a file, or its lines. Several references are a list of those.
Lines = FilePath | Sequence[str]
ReferencesLike = FilePath | Sequence[Lines]
ModelLike = Model | Weights | Mapping[str, float | Sequence[float]] | FilePath
Annotating = TypeVar("Annotating", bound=FeatureSettings)

# A decoder may fail on a few inputs. If more at the end have no list, the files do not match.
_MOST_UNANSWERED = 0.05


def read_lists(
    nbest: ListsLike,
    *,
    distinct: bool = True,
    verbatim: bool = False,
    settings: ReadSettings | None = None,
    **options: Any,
) -> Lists:
    """Pool n-best files by sentence id. `options` are fields of `ReadSettings`, such as `format`.

    If `distinct`, rows that repeat text and features drop. `verbatim` keeps each row's line, so
    that the lists can be written out again.
    """
    settings, nbest = as_settings(ReadSettings, settings, options), _unstored(nbest)
    if not isinstance(nbest, Lists):
        return reading.read_lists(
            several(nbest, "n-best file"), settings, distinct=distinct, verbatim=verbatim
        )
    if settings.scores or settings.gains:
        raise RerankError(
            "score and gain files join lists as those are read; pass them to read_lists"
        )
    return nbest


def read_annotated(
    nbest: ListsLike,
    inputs: Sentences,
    annotator: Annotator,
    settings: ReadSettings,
    *,
    whole: bool = True,
    **how: bool,
) -> Lists:
    """The lists with their sentences and added features. `how` is as for `read_lists`."""
    nbest = _unstored(nbest)
    if isinstance(nbest, Lists) or not annotator:
        lists = read_lists(nbest, settings=settings, **how)
        return annotator(with_sentences(lists, inputs, whole=whole))
    return reading.read_lists(
        several(nbest, "n-best file"),
        settings,
        extend=lambda own: annotator(with_sentences(own, inputs, whole=whole)),
        **how,
    )


def store_among(nbest: ListsLike) -> FilePath | None:
    paths = [] if isinstance(nbest, Lists) else several(nbest, "n-best file")
    if len(paths) > 1 and any(map(is_store, paths)):
        raise RerankError("a store cannot be pooled with other lists; store them together")
    return next(filter(is_store, paths), None)


def _unstored(nbest: ListsLike) -> ListsLike:
    return stored_lists(folder) if (folder := store_among(nbest)) else nbest


def as_model(model: ModelLike) -> Model:
    if isinstance(model, Model):
        return model
    if isinstance(model, Weights):
        return Model(model)
    return Model(Weights.of(model)) if isinstance(model, Mapping) else Model.load(model)


def as_settings(
    kind: type[Options], settings: Options | None, overrides: Mapping[str, Any]
) -> Options:
    names = set(kind.__struct_fields__) & set(settings.__struct_fields__ if settings else ())
    if not isinstance(settings, kind):  # Another verb's files and features describe other lists.
        names -= {"scores", "gains", "groups", "qrels", "run"}
    given = {name: getattr(settings, name) for name in names}
    return validated(kind, {**given, **overrides})


def with_annotator(
    kind: type[Annotating], settings: Annotating | None, overrides: Mapping[str, Any]
) -> tuple[Annotating, Annotator]:
    """As `as_settings`, where `feature` may be one name or several, and may hold functions."""
    given = overrides.get("feature", settings.feature if settings else ())
    features = [given] if isinstance(given, str) or callable(given) else list(given)
    names = [feature for feature in features if not callable(feature)]
    settings = as_settings(kind, settings, {**overrides, "feature": names})
    return settings, Annotator.of(settings, list(filter(callable, features)))


def as_trained(
    settings: Annotating, annotator: Annotator, models: Iterable[Model]
) -> tuple[Annotating, Annotator]:
    """Unless the settings say otherwise, text is read as the models' was."""
    removals = {frozenset(model.remove) for model in models if model.about}
    if settings.remove or not removals:
        return settings, annotator
    if len(removals) > 1:
        raise RerankError("the models were trained with different markup; choose with --remove")
    settings = structs.replace(settings, remove=tuple(sorted(removals.pop())))
    return settings, replace(annotator, settings=settings)


def as_lines(lines: Lines) -> list[str]:
    return read_lines(lines) if isinstance(lines, str | os.PathLike) else list(lines)


def as_aligned_lines(source: Lines, inputs: int) -> list[str]:
    """A line for each input. Blank lines that an editor left after the last input drop."""
    lines = as_lines(source)
    while len(lines) > inputs and not lines[-1].strip():
        lines.pop()
    return lines


def as_sentences(source: Lines | None, domains: Lines | None) -> Sentences:
    lines = None if source is None else as_lines(source)
    labels = None if domains is None else [label.strip() for label in as_lines(domains)]
    name, source_name = name_of(domains, "domains"), name_of(source, "the source")
    if lines is not None and labels is not None:
        count = min(len(lines), len(labels))
        if any(line.strip() for line in lines[count:] + labels[count:]):
            raise RerankError(f"{name} has {len(labels)} lines, but {source_name} has {len(lines)}")
        lines, labels = lines[:count], labels[:count]
    return Sentences(lines, labels, name, source_name)


def with_sentences(lists: Lists, inputs: Sentences, *, whole: bool = True) -> Lists:
    """Attach the source and labels. `whole` is false for a block of a longer file."""
    if (keys := lists.inputs.keys) is not None:
        source = inputs.source and in_order_of(keys, inputs.source, inputs.source_file)
        labels = inputs.labels and in_order_of(keys, inputs.labels, inputs.labels_file)
        return replace(lists, inputs=replace(inputs, source=source, labels=labels, keys=keys))
    inputs = replace(inputs, references=lists.inputs.references, size=lists.inputs.size)
    if whole or lists.ids[-1] >= (inputs.count or 0):
        require_lines(last_id(lists), inputs)
    return (
        lists if inputs.source is None and inputs.labels is None else replace(lists, inputs=inputs)
    )


def last_id(lists: Lists) -> int:
    return (lists.inputs.size or int(lists.ids[-1]) + 1) - 1


def require_lines(last: int, inputs: Sentences) -> None:
    for column, name in ((inputs.source, inputs.source_file), (inputs.labels, inputs.labels_file)):
        if column is not None:
            check_count(last, len(as_aligned_lines(column, last + 1)), name)


class NamedLines(list[str]):
    """Lines that have been read, and still know from where."""

    def __init__(self, lines: Lines, fallback: str) -> None:
        super().__init__(as_lines(lines))
        self.name, self.is_file = name_of(lines, fallback), isinstance(lines, str | os.PathLike)


def read_references(references: ReferencesLike) -> list[NamedLines]:
    given = several(references, "reference")
    are_strings = not isinstance(references, str) and all(isinstance(own, str) for own in given)
    if are_strings and not all(os.path.exists(own) or own == "-" for own in given):  # noqa: PTH110
        return [NamedLines(given, "the list of references, which are not all names of files,")]
    return [_spoken(NamedLines(own, f"reference {n}")) for n, own in enumerate(given, start=1)]


def _spoken(lines: NamedLines) -> NamedLines:
    """A manifest, as NeMo's, has a JSON object on each line, with the reference as its `text`."""
    if lines.is_file and lines and re.fullmatch(r'\s*\{\s*".*\}\s*', lines[0]):
        for index, line in enumerate(lines):
            try:
                lines[index] = line.strip() and msgspec.json.decode(line, type=_Manifest).text
            except msgspec.DecodeError as error:
                cause = f"these references are JSON, so each needs a text ({error})"
                raise at_line(lines.name, index + 1, cause) from None
    return lines


class _Manifest(msgspec.Struct):
    text: str


def name_of(lines: object, fallback: str) -> str:
    if isinstance(lines, NamedLines):
        return lines.name
    return display_name(lines) if isinstance(lines, str | os.PathLike) else fallback


def as_references(
    references: ReferencesLike, inputs: int, keys: Sequence[str] | None = None
) -> tuple[list[Texts], str]:
    """References of equal length, and a name for them."""
    sources = read_references(references)
    names = [source.name for source in sources]
    lines = [as_aligned_lines(source, inputs) for source in sources]
    if keys is not None:
        lines = [in_order_of(keys, own, name) for name, own in zip(names, lines, strict=True)]
        if (others := len(lines[0]) - len(keys)) > max(1, _MOST_UNANSWERED * len(lines[0])):
            log.warning("%d keys of %s have no list, and are left out", others, names[0])
            lines = [own[: len(keys)] for own in lines]
    for name, own in zip(names, lines, strict=True):
        if len(own) != len(lines[0]):
            raise RerankError(f"{name} has {len(own)} lines, but {names[0]} has {len(lines[0])}")
    return [Texts.of(own) for own in lines], names[0]


def judge(lists: Lists, references: ReferencesLike | None, metric: Metric) -> Judged:
    """Score every row, once it is clear that the references belong to the lists."""
    if not references and metric.needs_references and lists.inputs.references:
        texts = list(map(Texts.of, lists.inputs.references))
        return Judged.of(lists, texts, metric)
    if metric.needs_references != bool(references):
        cause = "needs references (--ref)" if metric.needs_references else "takes no references"
        hint = "; for the rows' own gains, choose --metric gain or ndcg@K"
        raise RerankError(
            f"{metric.name} {cause}{hint * ('gain' in lists.extras and not references)}"
        )
    if not references:
        return Judged.of(lists, [], metric)
    return Judged.of(
        lists, references_for(lists.ids, references, lists.inputs.keys, last_id(lists)), metric
    )


def references_for(
    ids: np.ndarray, references: ReferencesLike, keys: Sequence[str] | None = None, last: int = 0
) -> list[Texts]:
    last = max(last, int(ids[-1]))
    texts, name = as_references(references, last + 1, keys)
    count = len(texts[0])
    check_count(last, count, name)
    if count > len(ids):
        missing = np.setdiff1d(np.arange(count), ids)
        message = "%d of %d inputs have no list%s"
        log.warning(message, len(missing), count, "" if keys else f": ids {listed(missing)}")
    return texts


def check_count(last: int, count: int, name: str) -> None:
    if last >= count or count - 1 - last > max(1, _MOST_UNANSWERED * count):
        raise RerankError(f"{name} has {count} lines, but the lists' ids run from 0 to {last}")


def several(given: Any, what: str) -> list[Any]:
    items = [given] if isinstance(given, str | os.PathLike) else list(given)
    if not items:
        raise RerankError(f"no {what} was given")
    return items
