"""What `train` returns, and the folder that it saves."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import yaml

from rerank.errors import RerankError
from rerank.evaluation.scores import Evaluation
from rerank.evaluation.tables import table
from rerank.formats.files import FilePath, write_text
from rerank.lists import column_names
from rerank.scorers.model import Model
from rerank.scorers.model_file import MODEL_FILE
from rerank.settings import Settings
from rerank.weights import Weights

CONFIG_FILE, HISTORY_FILE = "config.yaml", "history.jsonl"
_MOST_WEIGHTS_SHOWN = 30
_MOST_DOMAINS_SHOWN = 6


@dataclass(frozen=True, repr=False)
class TrainResult:
    """Printing it gives the summary that the command line shows."""

    model: Model
    start: Weights
    # Scores of "start", "trained" and "oracle" on the "training" lists, and any "validation" ones.
    scores: dict[str, Evaluation]
    # Whether training beat the start where it selects. If not, `model` holds the start weights.
    improved: bool
    history: list[dict[str, Any]]
    remarks: list[str]
    settings: Settings
    # With `cross_validate`: the scores of "start" and "trained" on lists that training never saw.
    estimate: Evaluation | None = None

    def save(self, directory: FilePath, *, overwrite: bool = False) -> None:
        """Write the model, the resolved config and the history."""
        require_free(directory, overwrite)
        config = yaml.safe_dump(
            msgspec.to_builtins(self.settings), sort_keys=False, allow_unicode=True
        )
        write_text(Path(directory, CONFIG_FILE), config)
        write_text(
            Path(directory, HISTORY_FILE),
            msgspec.json.Encoder().encode_lines(self.history).decode(),
        )
        self.model.save(directory)  # Last, so that a folder with a model is complete.

    def __repr__(self) -> str:
        estimate = [f"Cross-validated:\n{self.estimate}"] if self.estimate else []
        return "\n\n".join(
            [self._weights_table(), self._scores_table(), *estimate, "\n".join(self.remarks)]
        )

    def _scores_table(self) -> str:
        first = self.scores["training"]
        columns = [
            column for name, own in self.scores.items() for column in own.columns(f"{name} ")
        ]
        return (
            table(list(zip(["", *first.systems], *columns, strict=True))) + "\n" + first.signature
        )

    def _weights_table(self) -> str:
        domains = list(self.model.domains.weights.items())[:_MOST_DOMAINS_SHOWN]
        rows = [["feature", "start", "trained", *(name for name, _ in domains)]]
        layout = self.model.weights.layout
        sets = self.start, self.model.weights, *(own for _, own in domains)
        columns = [
            [value for label in layout for value in own.dense.get(label, [0.0] * layout[label])]
            for own in sets
        ]
        for name, *values in zip(column_names(layout), *columns, strict=True):
            rows.append([name, *(f"{value:#.4g}" for value in values)])
        hidden = len(rows) - 1 - _MOST_WEIGHTS_SHOWN
        lines = [table(rows[: _MOST_WEIGHTS_SHOWN + 1])]
        if hidden > 0:
            lines.append(f"and {hidden:,} more")
        if sparse := self.model.weights.sparse:
            nonzero = sum(map(bool, sparse.values()))
            lines.append(f"{nonzero:,} of {len(sparse):,} sparse weights are not zero")
        return "\n".join(lines)


def require_free(
    directory: FilePath,
    overwrite: bool,
    names: Sequence[str] = (MODEL_FILE, CONFIG_FILE, HISTORY_FILE),
) -> None:
    if Path(directory).exists() and not Path(directory).is_dir():
        raise RerankError(f"{directory} is not a folder")
    for name in names:
        if not overwrite and Path(directory, name).exists():
            raise RerankError(
                f"{directory} already holds {name}; choose another folder, or --overwrite"
            )
