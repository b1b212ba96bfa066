"""Costly scores, kept on disk by a hash of what was scored."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from rerank.errors import RerankError, option

_WAIT_SECONDS = 600  # For another process that shares the cache


@dataclass(frozen=True)
class Cache:
    path: Path

    def get(self, keys: np.ndarray) -> np.ndarray:
        """NaN for a key that has no score yet."""
        query = "SELECT score FROM json_each(?) LEFT JOIN scores ON hash = value ORDER BY key"
        with self._transaction() as database:
            found = database.execute(query, [msgspec.json.encode(keys.tolist()).decode()])
            return np.array(found.fetchall(), np.float64).ravel()

    def put(self, keys: np.ndarray, scores: np.ndarray) -> None:
        with self._transaction() as database:
            pairs = zip(keys.tolist(), scores.tolist(), strict=True)
            database.executemany("INSERT OR REPLACE INTO scores VALUES (?, ?)", pairs)

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self.path, _WAIT_SECONDS)) as database, database:
                database.execute(
                    "CREATE TABLE IF NOT EXISTS scores (hash INTEGER PRIMARY KEY, score REAL)"
                )
                yield database
        except (sqlite3.Error, OSError) as error:
            advice = f"delete it, or choose another folder with {option('cache')}"
            raise RerankError(f"cannot use the cache {self.path} ({error}); {advice}") from None
