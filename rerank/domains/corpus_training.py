"""Training corpus weights λ together with the log-linear weights, by expected gain."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from rerank.domains.adjustment import Adjustment
from rerank.features.corpus_weights import CountTables, Recomputer
from rerank.scorers.linear import sparse_product
from rerank.scorers.whitening import transformed
from rerank.settings import Settings
from rerank.training.batches import whole_batches
from rerank.training.length import length_corrector
from rerank.training.problem import Problem, Step
from rerank.training.scaling import Scaling

_PENALTY = 100.0
_LAMBDA_REACH = 10.0  # How much more freely log λ moves than a weight does


class JointWeights(Adjustment):
    """A row's translation features are sums over its phrase pairs, whose logs depend on λ."""

    def __init__(
        self,
        problem: Problem,
        base: np.ndarray,
        lambdas: np.ndarray,
        recomputer: Recomputer,
        scaling: Scaling,
        settings: Settings,
    ) -> None:
        super().__init__(problem, base, settings)
        self.features, self.first = recomputer.features, torch.from_numpy(lambdas)
        self.first_logs = self.features.logs(self.first)
        self.uses = whole_batches(replace(problem, sparse=recomputer.phrases.uses), settings)
        self.to_translation = (
            torch.from_numpy(
                transformed(np.eye(problem.width)[recomputer.columns], scaling.transform)
            )
            .float()
            .to(self.device)
        )
        self.base = torch.from_numpy(base[: problem.width] / self.unit).float().to(self.device)
        self.dense = nn.Parameter(torch.zeros(problem.width))
        self.moves = nn.Parameter(torch.zeros(lambdas.shape))

    def lambdas(self) -> Tensor:
        return self.first * (_LAMBDA_REACH * self.moves).double().cpu().exp()

    def changes(self) -> Sequence[Tensor]:
        logs = (self.features.logs(self.lambdas()) - self.first_logs).float().to(self.device)
        of_pairs = (self.to_translation @ (self.base + self.dense)) @ logs
        changes = [batch.dense @ self.dense for batch in self.batches]
        return [
            sparse_product(own, uses.sparse, of_pairs)
            for own, uses in zip(changes, self.uses, strict=True)
        ]


def train_jointly(
    problem: Problem,
    weights: np.ndarray,
    lambdas: np.ndarray,
    tables: CountTables,
    scaling: Scaling,
    settings: Settings,
) -> tuple[np.ndarray, np.ndarray]:
    """New weights and λ for some lists, whatever λ their features have now."""
    recomputer = Recomputer(problem.judged.lists.take(problem.rows), tables)

    def under(own: np.ndarray) -> Problem:
        lists = recomputer.under(own[None], np.zeros(len(problem), int))
        return replace(problem, dense=scaling.features(lists)[0])

    joint = JointWeights(under(lambdas), weights, lambdas, recomputer, scaling, settings)
    joint.fit(_PENALTY)
    weights, lambdas = weights.copy(), joint.lambdas().numpy(force=True)
    weights[: problem.width] += joint.unit * joint.dense.double().numpy(force=True)
    corrected = length_corrector(under(lambdas))(Step(weights))
    return corrected.weights, lambdas / lambdas[:, :1]
