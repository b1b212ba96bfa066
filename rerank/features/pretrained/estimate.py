"""How long scoring will take, judged by its first seconds."""

import time

_SAMPLE_SECONDS, _LONG_SECONDS = 5.0, 60.0


class Estimate:
    """Speaks at most once. A streamed file comes block by block, so its size is never known."""

    def __init__(self) -> None:
        self._blocks = self._rows_done = self._rows = 0
        self._seconds, self._clock, self._spoken = 0.0, 0.0, False

    def start(self, rows: int) -> None:
        self._blocks, self._rows, self._clock = self._blocks + 1, rows, time.monotonic()

    def after(self, rows: int, share: float) -> str | None:
        """A remark once `rows` more are scored, which completes `share` of the block."""
        before, self._clock = self._clock, time.monotonic()
        self._seconds += self._clock - before
        self._rows_done += rows
        if self._spoken or self._seconds < _SAMPLE_SECONDS:
            return None
        streamed = self._blocks > 1
        seconds = self._seconds / (self._rows_done / 100_000 if streamed else share)
        if seconds < _LONG_SECONDS:
            return None
        self._spoken = True
        work = "each 100,000" if streamed else f"{self._rows:,}"
        return f"{work} rows will take about {seconds / 60:.0f} min"
