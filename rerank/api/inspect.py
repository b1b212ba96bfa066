"""`inspect`: what was read, and how, before any long work."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from rerank.answers import Convention
from rerank.data import Lists, Reading, column_names
from rerank.errors import RerankError, listed, quoted
from rerank.features.answers import answers_note
from rerank.formats.references import Lines, ReferencesLike, as_inputs
from rerank.metrics import judging, metric_of
from rerank.metrics.confirming import without_leaks
from rerank.runtime.threads import limited_to
from rerank.settings import MetricSettings, settings_of
from rerank.storage.loading import ListsLike, Loader, rereadable

_SHOWN_ROWS, _SHOWN_NAMES, _SHOWN_TEXT = 5, 30, 100


@dataclass(frozen=True, repr=False)
class Inspection:
    format: str
    shape: str = ""  # Of a table
    roles: dict[str, str] = field(default_factory=dict)  # The key that has each role
    reasons: dict[str, str] = field(default_factory=dict)  # Why it has
    features: list[str] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)  # Why other numbers are no features
    systems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    metric: str = ""  # Its signature, which names any tokeniser; "" if nothing judges the rows
    lists: Lists | None = None
    problem: str = ""  # What stops a command, if anything does
    keys: dict[str, str] = field(default_factory=dict)  # Of a table that is refused: a value each

    def __repr__(self) -> str:
        lines = [("format", ": ".join(filter(None, [self.format, self.shape])))]
        lines += [(role, f"{key} ({self.reasons[role]})") for role, key in self.roles.items()]
        lines += [("key", f"{key} = {value}") for key, value in self.keys.items()]
        if self.lists is not None:
            lines += self._of_lists(self.lists)
        if self.problem:
            lines.append(("problem", self.problem))
        width = max(len(name) for name, _ in lines) + 2
        return "\n".join(f"{name:{width}}{text}".rstrip() for name, text in lines)

    def _of_lists(self, lists: Lists) -> list[tuple[str, str]]:
        lines = [("features", listed(self.features, _SHOWN_NAMES) or "none")]
        lines += [("left out", f"{key}: {cause}") for key, cause in self.left_out.items()]
        lines.append(("systems", listed(self.systems, _SHOWN_NAMES) or "none"))
        low, usual, high = lists.sizes.min(), int(np.median(lists.sizes)), lists.sizes.max()
        sizes = f"{low:,} each" if low == high else f"from {low:,} to {high:,}, usually {usual:,}"
        lines.append(("lists", f"{len(lists):,}, with {lists.rows:,} rows: {sizes}"))
        if "cut_off" in lists.extras:
            lines.append(("cut off", f"{int(lists.extras['cut_off'].sum()):,} of the rows"))
        lines.append(("metric", self.metric or "none"))
        return [*lines, *(("note", note) for note in self.notes), ("", ""), *_example(lists[0])]


def inspect(
    nbest: ListsLike,
    references: ReferencesLike | None = None,
    *,
    source: Lines | None = None,
    settings: MetricSettings | None = None,
    **options: Any,
) -> Inspection:
    """Read lists as `train` would, but add no features. `options` are those of `MetricSettings`.

    Lists that are refused give an inspection too, with the refusal as its `problem`.
    """
    settings = settings_of(MetricSettings, settings, options)
    if settings.feature:
        raise RerankError("inspect adds no features; annotate does")
    inputs, metric = as_inputs(source, None), metric_of(settings)
    with limited_to(settings.threads), rereadable(nbest) as nbest:
        loader = Loader(nbest, settings, inputs)
        format = loader.format_name()
        try:
            lists = loader.read()
        except RerankError as error:
            return Inspection(format, problem=str(error), keys=_keys(loader))
        problem, signature = "", loader.store.manifest.metric if loader.store else ""
        has_judge = references or lists.inputs.targets or "gain" in lists.extras
        if has_judge or not metric.is_guess:
            try:
                lists = without_leaks(judging.judge(lists, references, metric))
                signature = judging.signature_of(lists)
            except RerankError as error:
                problem = str(error)
        convention = getattr(lists.metric, "convention", None) or Convention.of(settings)
        answers = answers_note(lists, convention) if lists.has_text else ""
    found = _of(lists, format)
    notes = [*found.notes, answers] if answers else found.notes
    return replace(found, metric=signature, problem=problem, notes=notes)


def _of(lists: Lists, format: str) -> Inspection:
    reading = lists.inputs.reading or Reading()
    return Inspection(
        format,
        reading.shape,
        roles={role: key for role, (key, _) in reading.roles.items()},
        reasons={role: reason for role, (_, reason) in reading.roles.items()},
        features=[*column_names(lists.layout), *lists.sparse.names],
        left_out=reading.left,
        systems=list(lists.inputs.systems),
        notes=reading.notes,
        lists=lists,
    )


def _keys(loader: Loader) -> dict[str, str]:
    from rerank.formats.tables.names import dotted
    from rerank.formats.tables.sample import fields_of

    try:
        table = loader.first_table()
        fields = fields_of(table.sample(_SHOWN_ROWS)) if table else {}
    except RerankError:  # The problem says the same.
        return {}
    examples = {dotted(key): next(iter(own.filled()), "") for key, own in fields.items() if key}
    return {key: _shown(value) for key, value in examples.items()}


def _shown(value: Any) -> str:
    if isinstance(value, str):
        return quoted(value, _SHOWN_TEXT)
    text = repr(value)
    return text if len(text) <= _SHOWN_TEXT else text[:_SHOWN_TEXT] + "…"


def _example(lists: Lists) -> list[tuple[str, str]]:
    """One input, as the metric and the models will see it."""
    id_, inputs = int(lists.ids[0]), lists.inputs
    lines = [("input", _shown(lists.keys()[0]))]
    if inputs.source is not None:
        lines.append(("source", _shown(inputs.source[id_])))
    lines += [("reference", _shown(own[id_])) for own in inputs.references if own[id_]]
    for row in range(min(lists.rows, _SHOWN_ROWS)):
        values = zip(column_names(lists.layout), lists.dense[row].tolist(), strict=True)
        parts = [f"{name}={value:g}" for name, value in values]
        if "gain" in lists.extras:
            parts.insert(0, f"gain={lists.extras['gain'][row]:g}")
        if "system" in lists.extras:
            parts.insert(0, f"system={_shown(inputs.systems[lists.extras['system'][row]])}")
        if lists.names is not None:
            parts.insert(0, f"document={_shown(lists.names[row])}")
        lines.append((f"row {row + 1}", f"{_shown(lists.text[row])}  {listed(parts)}"))
    return lines
