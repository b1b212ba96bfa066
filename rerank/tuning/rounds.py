"""The rounds of a run, on disk, so that it can resume."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import msgspec

from rerank.errors import RerankError
from rerank.formats.arrays import load_lists, save_lists
from rerank.formats.files import replacing
from rerank.lists import Lists
from rerank.scorers.model import Model

_FORMAT_VERSION = 1


@dataclass(frozen=True)
class Round:
    number: int
    sentences: int  # Decoded in this round
    decoded: float  # The score of the decoder's output for them
    trained: float  # The new weights' score on the pool
    rows: int  # In the pool
    step: float  # How far the weights turned, in degrees
    settled: bool  # Whether the gain was no more than chance
    seconds: float

    def line(self, metric: str) -> str:
        return (
            f"round {self.number}: {self.sentences:,} sentences decoded at "
            f"{metric} {self.decoded:.2f}; {self.trained:.2f} on {self.rows:,} pooled rows; "
            f"turned {self.step:.0f}°{', settled' if self.settled else ''}; {self.seconds:.0f} s"
        )


class _Record(msgspec.Struct):
    format_version: int
    fingerprint: str
    round: Round


@dataclass(frozen=True)
class Rounds:
    folder: Path
    fingerprint: str  # Of everything that decides the result

    def load(self) -> list[tuple[Round, Lists, Model]]:
        """Each finished round, with the lists that it decoded and the model that it left."""
        finished: list[tuple[Round, Lists, Model]] = []
        while (path := self.folder / str(len(finished) + 1) / "round.json").exists():
            try:
                record = msgspec.json.decode(path.read_bytes(), type=_Record)
                lists = load_lists(path.with_name("lists.npz"))
            except Exception as error:
                raise RerankError(
                    f"{path.parent} is damaged ({error}); start again with --overwrite"
                ) from None
            if record.fingerprint != self.fingerprint:
                cause = "holds a run with other inputs or options; --overwrite starts again"
                raise RerankError(f"{self.folder.parent} {cause}")
            finished.append((record.round, lists, Model.load(path.parent)))
        return finished

    def save(self, done: Round, lists: Lists, model: Model) -> None:
        folder = self.folder / str(done.number)
        save_lists(lists, folder / "lists.npz")
        model.save(folder)
        with replacing(folder / "round.json") as file:  # Last: this is what finishes a round.
            file.write(msgspec.json.encode(_Record(_FORMAT_VERSION, self.fingerprint, done)))

    def clear(self) -> None:
        for record in self.folder.glob("*/round.json"):
            shutil.rmtree(record.parent)
