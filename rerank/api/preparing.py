"""Checks and choices before training starts."""

import logging
from dataclasses import replace

import numpy as np

from rerank.errors import NoSignal, RerankError, listed
from rerank.features.recipe import NGRAM_PREFIX, PREFIX
from rerank.lists import MAX_COLUMNS, require_same_features
from rerank.metrics.judged import Judged
from rerank.parts import Parts
from rerank.settings import Settings
from rerank.training.problem import Corpus, Method
from rerank.training.scaling import Scaling
from rerank.weights import Weights

log = logging.getLogger("rerank")

_COMMON_SHARE, _MOST_PROMOTED = 0.02, 512


def with_start(parts: Parts[Judged], given: Weights | None) -> tuple[Parts[Judged], Weights]:
    """Settle which features are dense, and give each of those a start weight."""
    lists = parts.any().lists
    start = (given or Weights({})).for_lists(lists)
    # A name with an underscore reads as sparse, but one that is on every row is a dense feature.
    # Where all features are written as sparse, the common ones are.
    share, most = (_COMMON_SHARE, _MOST_PROMOTED) if lists.absent_is_zero else (1, None)
    counts = parts.summed(lambda part: part.lists.sparse.counts())
    top = np.sort(np.argsort(-counts, kind="stable")[:most])
    common = (lists.sparse.names[c] for c in top[counts[top] >= share * parts.offsets[-1]].tolist())
    names = [*start.dense, *(name for name in common if not name.startswith(NGRAM_PREFIX))]
    parts = parts.map(lambda part: replace(part, lists=part.lists.with_dense(names)), keep=False)
    lists = parts.any().lists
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
    return parts, Weights(dense, start.sparse)


def hold_out(lists: int, settings: Settings) -> tuple[np.ndarray, np.ndarray]:
    """The positions of the lists to train on, and of those to hold out."""
    order = np.random.default_rng(settings.seed).permutation(lists)
    held, kept = np.split(order, [round(settings.held_out * lists)])
    if not (len(held) and len(kept)):
        raise RerankError(f"held_out: {lists} lists are too few to split at {settings.held_out}")
    return np.sort(kept), np.sort(held)


def require_signal(problem: Corpus, scaling: Scaling, oracle: np.ndarray) -> None:
    """`oracle` holds the outcomes of the best rows."""
    metric = problem.metric
    if problem.sizes.max() == 1:
        raise NoSignal("every list has one distinct row")
    if not scaling.deviation.any():
        raise NoSignal("no feature varies within any list")
    if metric.sign > 0 and metric.needs_references and metric.score(oracle.sum(axis=0)) == 0:
        raise NoSignal(f"even the best rows have {metric.name} 0; are these the right references?")
    if not problem.parts.summed(lambda part: int(part.gains.any())):
        raise NoSignal(f"each list's rows all have the same {metric.name}")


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
