"""Lists with some of their rows gone, whose agreement must then be counted anew."""

from dataclasses import dataclass, replace

from rerank.data import Lists
from rerank.features.annotator import Annotator
from rerank.features.spec import NEED_SOURCE, PRETRAINED, FeatureSpec, added_labels

# These depend on a row alone, or are the user's to compute.
_OF_A_ROW = "ngrams", "total", "length", "log-length", "repeats", "cut-off", "log", "column"
_KEPT = *_OF_A_ROW, *PRETRAINED, *NEED_SOURCE, "python"


@dataclass(frozen=True)
class Subsets:
    bare: Lists  # Without the features that depend on a list's other rows
    annotated: Annotator  # Gives any part of `bare` those features

    @classmethod
    def of(cls, lists: Lists, annotator: Annotator) -> "Subsets":
        def is_recomputed(spec: FeatureSpec) -> bool:
            if spec.kind == "mbr" and spec.utility.startswith("python:"):
                return spec.utility in annotator.utilities
            return spec.kind not in _KEPT

        added = annotator.for_weights(added_labels(lists.layout)).specs
        specs = {label: spec for label, spec in added.items() if is_recomputed(spec)}
        return cls(lists.without(specs), replace(annotator, specs=specs, named=frozenset()))
