"""Made-up lists with a known answer, and other things that several test files need."""

import os
import socket
import sys
from pathlib import Path

import numpy as np
import torch
from sacrebleu.metrics import BLEU

from rerank import Lists, Weights
from rerank.data.dataset import Dataset
from rerank.data.sparse import Sparse
from rerank.data.texts import Texts
from rerank.metrics.bleu import Bleu
from rerank.metrics.judging import judged
from rerank.training.prepare.scaling import Scaling

ROOT = Path(__file__).parent.parent
EXAMPLE = ROOT / "configs/example"
DEV = EXAMPLE / "dev.nbest.gz", EXAMPLE / "dev.en"
TEST = EXAMPLE / "test.nbest.gz", EXAMPLE / "test.en"
INI = EXAMPLE / "moses.ini"
LOOPBACK = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
METHODS = "expected-gain perceptron ndcg likelihood relative-margin adagrad pro mira mert".split()  # noqa: SIM905

# The worked example: three rows, their gains, and weights that rank them in order.
TOY_FEATURES = np.array([[2, 0], [0, 1], [-1, -1]], np.float32)
TOY_GAINS = np.array([0.2, 0.9, 0.1])
TOY_WEIGHTS = np.array([0.5, 0.5])


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


def sacrebleu(hypotheses, *references, tokenize="none"):
    return BLEU(tokenize=tokenize, force=True).corpus_score(hypotheses, references).score


def with_missing(references):
    """As sacreBLEU takes them: None for a blank line beside another reference."""
    inputs = [
        [line if line.strip() or not "".join(lines).strip() else None for line in lines]
        for lines in zip(*references, strict=True)
    ]
    return [list(stream) for stream in zip(*inputs, strict=True)]


def corrupted(random, errors):
    """A reference of 14 words, and for each count in `errors` a copy with that many wrong."""
    words = [f"w{number}" for number in random.integers(1000, size=14)]
    candidates = []
    for count in errors:
        wrong = random.permutation(len(words))[:count]
        candidates.append(" ".join(f"x{i}" if i in wrong else w for i, w in enumerate(words)))
    return " ".join(words), candidates


def made_up(seed=0, lists=120, rows=12, features=None, names=("good", "bad", "noise"), sparse=None):
    """Lists and references. `features(errors, random)` gives each list's columns; by default the
    first rises and the second falls with quality."""
    random = np.random.default_rng(seed)
    references, texts, dense, entries = [], [], [], []
    for _ in range(lists):
        errors = random.integers(0, 7, rows if isinstance(rows, int) else random.integers(*rows))
        reference, candidates = corrupted(random, errors)
        references.append(reference)
        texts.append(candidates)
        noise = random.normal(size=(len(errors), 3))
        dense.append(features(errors, random) if features else noise + np.outer(errors, [-1, 1, 0]))
        entries.append([sparse(count, random) for count in errors] if sparse else None)
    return Lists.from_candidates(texts, dense, names, entries if sparse else None), [references]


def telling_sparse(errors, random):
    return {f"errors_{errors}": 1, f"noise_{random.integers(300)}": 1}


def dataset_of(lists, references):
    """Scaled, as methods get it."""
    dataset = Dataset.of(judged(lists, [Texts.of(lines) for lines in references], Bleu()))
    return Scaling.of(dataset, Weights({})).applied(dataset)


def scaled(lists, references):
    return dataset_of(lists, references).whole.load()


def toy_kernel_features():
    return TOY_FEATURES, Sparse.empty(3).arrays


class Small(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(
            torch.nn.LazyLinear(16), torch.nn.Tanh(), torch.nn.Dropout(0.05), torch.nn.Linear(16, 1)
        )

    def forward(self, batch):
        return self.layers(batch.dense).squeeze(-1)


def hidden_in_the_middle(errors, random):
    """Features that no linear model can use well: the best rows are near 0 in the second."""
    sides = random.choice([-1, 1], len(errors))
    return np.column_stack([2 * random.normal(size=len(errors)) - errors, errors * sides])
