"""What `train` returns, and the folder that it saves."""

from dataclasses import dataclass
from typing import Any

import msgspec
import yaml

from rerank.evaluation.scores import Evaluation
from rerank.evaluation.tables import table
from rerank.formats.outputs import FilePath, claimed, updating, write_text
from rerank.formats.runs import CONFIG_FILE, CONFIG_MARK, HISTORY_FILE, MODEL_FILE, run_files
from rerank.lists import column_names
from rerank.scorers.model import Model
from rerank.settings import Settings
from rerank.weights import Weights

RUN_FILES = MODEL_FILE, CONFIG_FILE, HISTORY_FILE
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
        config = msgspec.to_builtins(self.settings)
        with claimed(directory) as folder:
            ours = run_files(folder, RUN_FILES, overwrite)
            with updating(folder, ours, last=MODEL_FILE) as draft:
                text = yaml.safe_dump(config, sort_keys=False, allow_unicode=True)
                write_text(draft / CONFIG_FILE, CONFIG_MARK + text)
                history = msgspec.json.Encoder().encode_lines(self.history)
                write_text(draft / HISTORY_FILE, history.decode())
                self.model.save(draft)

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
