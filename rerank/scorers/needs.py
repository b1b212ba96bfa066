"""What models and features need of the lists that they rank."""

from collections.abc import Collection, Iterable

from rerank.data import MISSING
from rerank.features.annotator import Annotator
from rerank.features.spec import BY_ANSWER, PREFIX, TRANSFORMS, FeatureSpec
from rerank.formats.expected import Expected
from rerank.formats.trec import RANK
from rerank.scorers.model import Model


def expected_by(models: Collection[Model], annotator: Annotator) -> Expected:
    """`annotator` has the models' added features, and any others."""
    names = [name for model in models for name in model.scorer.feature_names]
    dense = [name for model in models for name in model.weights.dense]
    read = [*dense, *_columns_of(annotator.specs.values())]
    own = list(dict.fromkeys(name for name in read if name and not name.startswith(PREFIX)))
    ranks = (name for name in (*own, *names) if name.endswith(RANK))
    runs = dict.fromkeys(x.removesuffix(RANK) for x in ranks if not x.startswith(PREFIX))
    fuses = bool(runs) or annotator.expected.fuses
    needs_source = any(model.has_encoder or model.domains.router for model in models)
    return Expected(
        fuses or (False if models else None),
        tuple(runs),
        tuple(name for name in own if name.removesuffix(RANK) not in runs),
        frozenset(name.removesuffix(MISSING) for name in names if name.endswith(MISSING)),
        needs_source or annotator.expected.needs_source,
    )


def _columns_of(specs: Iterable[FeatureSpec]) -> Iterable[str]:
    for spec in specs:
        if spec.kind in (*TRANSFORMS, *BY_ANSWER):
            yield spec.argument
        yield from (spec.options[key] for key in ("softmax", "weight") if key in spec.options)
