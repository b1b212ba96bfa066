"""Costly scores, kept on disk by a hash of what was scored."""

import logging
import sqlite3
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from rerank.errors import option

log = logging.getLogger("rerank")

_WAIT_SECONDS = 600  # For another process that shares the cache


@dataclass
class Cache:
    """Scoring goes on without it, if it is turned off or cannot be used."""

    path: Path | None
    has_failed: bool = False

    def get(self, keys: np.ndarray) -> np.ndarray:
        """NaN for a key that has no score yet."""
        query = "SELECT score FROM json_each(?) LEFT JOIN scores ON hash = value ORDER BY key"
        scores = np.full(len(keys), np.nan)

        def read(database: sqlite3.Connection) -> None:
            found = database.execute(query, [msgspec.json.encode(keys.tolist()).decode()])
            scores[:] = np.array(found.fetchall(), np.float64).ravel()

        self._transact(read)
        return scores

    def put(self, keys: np.ndarray, scores: np.ndarray) -> None:
        statement = "INSERT OR REPLACE INTO scores VALUES (?, ?)"
        pairs = zip(keys.tolist(), scores.tolist(), strict=True)
        self._transact(lambda database: database.executemany(statement, pairs))

    def _transact(self, work: Callable[[sqlite3.Connection], object]) -> None:
        if self.path is None:
            return
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self.path, timeout=_WAIT_SECONDS)) as database, database:
                database.execute(
                    "CREATE TABLE IF NOT EXISTS scores (hash INTEGER PRIMARY KEY, score REAL)"
                )
                work(database)
        except (sqlite3.Error, OSError) as error:
            if not self.has_failed:
                advice = f"choose another folder with {option('cache')}"
                log.warning("scores are not kept in %s (%s); %s", self.path, error, advice)
            self.has_failed = True


def cache_file(given: str | bool | None, name: str) -> Path | None:
    """By the setting `cache`: a folder, False for none, and otherwise the user's own."""
    from platformdirs import user_cache_path

    if given is False:
        return None
    return Path(given if isinstance(given, str) else user_cache_path("rerank"), name)
