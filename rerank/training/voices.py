"""Learning whose agreement counts: the columns for it, and a prior that stays near the plain rule.

The rule (MBR, the vote, or fusion) has a column of its own, which the penalty hardly touches. Each
voice's column is then a correction to an even share, so a strong penalty leaves just the rule.
"""

from dataclasses import replace

import numpy as np
from msgspec import structs

from rerank.data import Dataset, Layout, Lists, Weights, column_names
from rerank.features.agreement import are_runs, column_of, has_systems, rule_for
from rerank.features.annotator import Annotator
from rerank.features.spec import PREFIX, added_labels, spec_of, specs_named
from rerank.settings import Settings
from rerank.training.folds import can_fold
from rerank.training.scaling import Scaling
from rerank.training.trainer import Trainer

# How far a column's weight is free to move, beside others. A system's own agreement column already
# favours its rows, so a bonus for them seldom helps.
_RULE_FREEDOM, _BONUS_FREEDOM, _MARK_FREEDOM = 5.0, 0.05, 0.4
_UNCHECKED_FREEDOM = 0.2  # With too few lists to cross-validate
_PENALTY, _LEEWAY = 1.0, 1.0
_MOST_SCORES = 4
_MARKS = "ngrams:punctuation"


def with_voices(
    dataset: Dataset, annotator: Annotator, trains_sparse: bool
) -> tuple[Dataset, Annotator]:
    """For each rule among the features, or else the usual one, a column for every voice."""
    lists = dataset.head
    names = [str(spec_of(label)) for label in _rules(lists.layout)]
    if not (names or has_systems(lists)):
        return dataset, annotator
    names = names or [rule_for(lists)]
    if not are_runs(lists):
        systems = lists.inputs.systems if has_systems(lists) else ()
        voices = [f"system={name}" for name in systems]
        voices += [_weighing(dataset, name) for name in _scores(lists)]
        names += [f"{rule},{voice}" for rule in names for voice in voices]
        if systems:
            # Shards would each number the marks in their own way.
            has_marks = trains_sparse and dataset.is_whole and rule_for(lists) == "mbr"
            names += ["length", *(f"system:{name}" for name in systems), *[_MARKS] * has_marks]
    annotator = annotator.including(spec.label for spec in specs_named(names))
    if dataset.is_whole:
        return Dataset.of(annotator(dataset.whole.load())), annotator
    return dataset.map(annotator), annotator


def from_rule(start: Weights) -> Weights:
    """Unless there are start weights."""
    rules = _rules(start.layout)
    if not rules or any(map(any, start.dense.values())):
        return start
    return replace(start, dense=start.dense | {rules[0]: [1.0]})


def near_rule(scaling: Scaling, dataset: Dataset, settings: Settings) -> Scaling:
    """Whitening would free the very differences between voices that few lists cannot settle."""
    rules, names = _rules(scaling.layout), column_names(scaling.layout)
    if not _learns_voices(dataset.head):
        return scaling
    freedom = np.where([name.startswith(PREFIX + "system:") for name in names], _BONUS_FREEDOM, 1)
    freedom *= (care := 1 if can_fold(dataset, settings) else _UNCHECKED_FREEDOM)
    freedom[np.isin(names, rules)] = _RULE_FREEDOM
    dense, sparse = np.split(scaling.deviation, [scaling.width])
    sparse = sparse / np.where(_are_marks(scaling), _MARK_FREEDOM * care, 1)
    transform = np.divide(freedom, dense, 0 * freedom, where=dense > 0)
    return replace(scaling, transform=transform, deviation=np.append(dense, sparse))


def steadied(trainer: Trainer) -> Trainer:
    """On so few lists, the penalty and the step that win on held-out folds mostly win by chance. So
    they are fixed, and the folds only cut back a move that loses by more than its error."""
    head, settings = trainer.dataset.head, trainer.settings
    if not _learns_voices(head) or not all(_are_marks(trainer.scaling)):
        return trainer
    if settings.method == "expected-gain" and settings.method_options.get("penalty") is None:
        trainer = replace(trainer, options=structs.replace(trainer.options, penalty=_PENALTY))
    is_fixed = settings.method in ("expected-gain", "ndcg")
    method = replace(trainer.method, penalties=()) if is_fixed else trainer.method
    return replace(trainer, method=method, leeway=_LEEWAY)


def _learns_voices(lists: Lists) -> bool:
    return bool(_rules(lists.layout)) and has_systems(lists)


def _rules(layout: Layout) -> list[str]:
    specs = {label: spec_of(label) for label in added_labels(layout)}
    return [n for n, r in specs.items() if r.kind in ("mbr", "fusion", "rrf") and not r.options]


def _scores(lists: Lists) -> list[str]:
    """The few that came with the rows. A decoder's features are only parts of its total."""
    names = [
        n for n, width in lists.layout.items() if width == 1 and n and not n.startswith(PREFIX)
    ]
    are_few = len(names) <= _MOST_SCORES and "total" not in lists.extras
    return [name for name in names if are_few and "," not in name]


def _weighing(dataset: Dataset, score: str) -> str:
    """A score that is never positive is taken for a log-probability, and any other for a reward."""
    is_positive = dataset.summed(lambda lists: (column_of(lists, score) > 0).sum())
    return f"weight={score}" if is_positive else f"softmax={score}"


def _are_marks(scaling: Scaling) -> list[bool]:
    return [name.startswith(PREFIX + _MARKS) for name in scaling.names]
