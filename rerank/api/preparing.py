"""Checks and choices before training starts."""

import logging

import numpy as np

from rerank.errors import NoSignal, RerankError, listed
from rerank.features.recipe import NGRAM_PREFIX, PREFIX
from rerank.lists import MAX_COLUMNS, Lists, require_same_features
from rerank.settings import Settings
from rerank.training.problem import Method, Problem
from rerank.training.scaling import Scaling
from rerank.weights import Weights

log = logging.getLogger("rerank")

_COMMON_SHARE, _MOST_PROMOTED = 0.02, 512


def with_start(lists: Lists, given: Weights | None) -> tuple[Lists, Weights]:
    """Settle which features are dense, and give each of those a start weight."""
    start = (given or Weights({})).for_lists(lists)
    # A name with an underscore reads as sparse, but one that is on every row is a dense feature.
    # Where all features are written as sparse, the common ones are.
    share, most = (_COMMON_SHARE, _MOST_PROMOTED) if lists.absent_is_zero else (1, None)
    common = [n for n in lists.sparse.commonest(share, most) if not n.startswith(NGRAM_PREFIX)]
    lists = lists.with_dense([*start.dense, *common])
    if lists.dense.shape[1] > MAX_COLUMNS:
        raise RerankError(f"there are more than the limit of {MAX_COLUMNS:,} dense features")
    start = start.named_for(lists.layout)
    new = {label: width for label, width in lists.layout.items() if label not in start.dense}
    if start.dense.keys() - lists.layout.keys():
        new = {}  # So that the error names both sides.
    require_same_features({**start.layout, **new}, "the start weights", lists.layout, "the lists")
    if given and (unexpected := [label for label in new if not label.startswith(PREFIX)]):
        log.warning("features without a start weight start from 0: %s", listed(unexpected))
    dense = {label: start.dense.get(label, [0.0] * width) for label, width in lists.layout.items()}
    return lists, Weights(dense, start.sparse)


def hold_out(lists: int, settings: Settings) -> tuple[np.ndarray, np.ndarray]:
    """The positions of the lists to train on, and of those to hold out."""
    order = np.random.default_rng(settings.seed).permutation(lists)
    held, kept = np.split(order, [round(settings.held_out * lists)])
    if not (len(held) and len(kept)):
        raise RerankError(f"held_out: {lists} lists are too few to split at {settings.held_out}")
    return np.sort(kept), np.sort(held)


def require_signal(problem: Problem, scaling: Scaling) -> None:
    if problem.sizes.max() == 1:
        raise NoSignal("every list has one distinct row")
    if not scaling.deviation.any():
        raise NoSignal("no feature varies within any list")
    if (
        problem.metric.sign > 0
        and problem.metric.needs_references
        and problem.judged.score(problem.judged.oracle) == 0
    ):
        cause = f"even the best rows have {problem.metric.name} 0; are these the right references?"
        raise NoSignal(cause)
    if not problem.gains.any():
        raise NoSignal(f"each list's rows all have the same {problem.metric.name}")


def require_support(method: Method, scaling: Scaling, settings: Settings) -> None:
    if settings.scorer == "mlp" and not method.network_penalties:
        raise RerankError(f"{settings.method} trains linear scorers only")
    if settings.scorer == "mlp" and settings.polish:
        raise RerankError("polish is for linear scorers only")
    if settings.scorer == "mlp" and not scaling.deviation[: scaling.width].any():
        raise RerankError("an MLP needs dense features that vary")
    if scaling.names and not method.trains_sparse:
        log.warning(
            "%s does not tune sparse features, so they keep their start weights", settings.method
        )


def require_domain_inputs(settings: Settings, **given: bool) -> None:
    """`given` says which of `train`'s optional inputs there are."""
    grouped = given["domains"] or settings.clusters is not None
    rules = {
        "give domains or clusters, not both": given["domains"] and settings.clusters is not None,
        "clusters need the source": settings.clusters is not None and not given["source"],
        "corpora are for clusters": given["corpora"] and settings.clusters is None,
        "a mixture needs the source, and domains or clusters": settings.mixture
        and not (grouped and given["source"]),
        "a mixture cannot have corpus weights, or extend a model": settings.mixture
        and (given["counts"] or settings.extend),
        "extend needs a start model and domains, and no counts": settings.extend
        and (given["counts"] or not (given["init"] and given["domains"])),
        "corpus weights need the source": given["counts"] and not given["source"],
        "corpus weights by perplexity need an alignment": given["counts"]
        and settings.corpus_weights == "perplexity"
        and not given["alignment"],
        "an alignment is for corpus weights, which need counts": given["alignment"]
        and not given["counts"],
        "an MLP finds its own context, and takes no domains or corpus weights": settings.scorer
        == "mlp"
        and (grouped or given["counts"]),
    }
    for message, broken in rules.items():
        if broken:
            raise RerankError(message)
