"""From lists to scores, and the saved model."""

from rerank.scorers.base import Scorer
from rerank.scorers.domains import GLOBAL, Domains, Mixture
from rerank.scorers.linear import Linear
from rerank.scorers.model import Model, ModelLike, as_trained
from rerank.scorers.neural import (
    ENCODER,
    Neural,
    batch_rows,
    device_of,
    module_of,
    module_scores,
    names_encoder,
    require_scores,
)
from rerank.scorers.router import ANY_WORD, END, START, Router, terms_of
