"""Lists from files, a store or memory, with inputs and added features: whole, or in blocks."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from shutil import copyfileobj
from tempfile import SpooledTemporaryFile, TemporaryDirectory
from typing import IO, Any, TypeVar

import numpy as np

from rerank.data import Inputs, Lists, Reading, pool
from rerank.errors import Misread, RerankError, option
from rerank.features.annotator import Annotator, without_text
from rerank.formats.base import SAMPLE_RECORDS
from rerank.formats.blocks import OutOfOrder, merged_blocks
from rerank.formats.check import Check, require_distinct_documents
from rerank.formats.expected import Expected
from rerank.formats.files import opened
from rerank.formats.fusion import in_order_of
from rerank.formats.outputs import FilePath
from rerank.formats.reading import (
    format_name,
    open_files,
    opened_as,
    pool_extended,
    read_lists,
    require_read_by,
    with_joins,
)
from rerank.formats.references import last_id, require_lines, several, with_inputs
from rerank.formats.run_tables import as_runs, holds_runs
from rerank.formats.strays import without_strays
from rerank.runtime.threads import thread_count, threaded_map
from rerank.settings import ReadSettings, refuse_unused
from rerank.storage.store import Store, is_store

ListsLike = Any  # Files, a store, `Lists`, a table in memory, or each input's list of texts
Result = TypeVar("Result")

_PIPE_SAMPLE = 20_000
_SPOOL_BYTES = 32 << 20
_MOST_WORKERS = 4  # Each holds a few blocks.


@dataclass(frozen=True)
class Loader:
    nbest: ListsLike
    settings: ReadSettings
    inputs: Inputs = field(default_factory=Inputs)
    annotator: Annotator | None = None
    verbatim: bool = False  # Whether to keep each row's line
    expected: Expected | None = None  # By default, what the annotator's features need

    @cached_property
    def paths(self) -> list[FilePath]:
        given, expected = self.nbest, self.expected or Expected()
        if (
            isinstance(given, list | tuple)
            and not given
            and (expected.fuses or expected.is_request)
        ):
            return []  # Nothing was found.
        are_paths = isinstance(given, list | tuple) and all(
            isinstance(x, str | os.PathLike) for x in given
        )
        return (
            several(given, "n-best file")
            if are_paths or isinstance(given, str | os.PathLike)
            else []
        )

    @cached_property
    def table(self) -> Any:
        """If the lists are a table in memory."""
        if self.paths or isinstance(self.nbest, Lists) or self._retrieved:
            return None
        from rerank.formats.tables.memory import table_of

        return table_of(self.nbest)

    @cached_property
    def _retrieved(self) -> Lists | None:
        """If the lists are retrievers' results in memory."""
        if self.paths or (self.settings.scores and isinstance(self.nbest, list | tuple)):
            return None
        from rerank.formats.retrieved import retrieved_lists

        is_search = bool(getattr(self.settings, "qrels", None) or self.settings.corpus)
        return retrieved_lists(self.nbest, self._expected, is_search)

    @cached_property
    def _expected(self) -> Expected:
        """Files are never too small to guess from."""
        expected = self.expected or (self.annotator.expected if self.annotator else Expected())
        return replace(expected, is_request=False) if self.paths else expected

    @cached_property
    def store(self) -> Store | None:
        if len(self.paths) > 1 and any(map(is_store, self.paths)):
            raise RerankError("a store cannot be pooled with other lists; store them together")
        return next(map(Store.open, filter(is_store, self.paths)), None)

    def read(self, *, distinct: bool = True) -> Lists:
        """All the lists. If `distinct`, ||| rows that repeat text and features drop."""
        if self.store:
            self.require_read()
        lists = self._extended(self.store.whole()) if self.store else self._confirmed(distinct)
        if self.annotator:
            self.annotator.finish()
        return lists

    def _confirmed(self, distinct: bool) -> Lists:
        expected = self._expected
        # Without a model to name the runs, one may first show in any record.
        if not (expected.is_request or (expected.fuses and not expected.runs)):
            try:
                return self._read(distinct, self._sample())
            except Misread as error:
                if error.is_final or not self._can_repeat():
                    raise
        return self._read(distinct, None)

    def _read(self, distinct: bool, sample: int | None) -> Lists:
        def checked(lists: Lists) -> Lists:
            check, lists = Check(self._expected.is_request), self._as_expected(lists)
            if self._takes_gaps and not lists.inputs.reading and np.isnan(lists.dense.sum()):
                lists = check.without_nulls(lists)
            return self._extended(check.whole(lists))

        if not self.paths:
            lists = self._in_memory(sample)
            if lists is self._retrieved:  # Joining the runs has checked them.
                return self._extended(in_order_of(self._expected.runs, lists))
            return self._extended(lists) if isinstance(self.nbest, Lists) else checked(lists)
        extend = checked if self.annotator else None
        how: Any = {"distinct": distinct, "verbatim": self.verbatim, "sample": sample}
        lists = read_lists(self.paths, self.settings, extend=extend, expected=self._expected, **how)
        return lists if extend else checked(lists)

    def _in_memory(self, sample: int | None) -> Lists:
        settings, expected, lists = self.settings, self._expected, self.nbest
        refuse_unused(settings, {"format": ("files", False)})
        require_read_by(["columns"] if self.table else [], settings)
        if self.table:
            from rerank.formats.tables.reading import read_tables

            [piece] = read_tables([self.table], settings.columns, sample, expected)
            lists = piece()
        elif isinstance(lists, Lists):
            require_distinct_documents(lists)
        elif self._retrieved:
            lists = self._retrieved
        elif not hasattr(lists, "__iter__"):
            raise RerankError(f"expected candidates, a table or a file; not {type(lists).__name__}")
        else:
            lists = Lists.from_candidates(lists.to_list() if hasattr(lists, "to_list") else lists)
        if settings.scores or settings.gains:
            lists = with_joins(lists, settings, self._takes_gaps)
        return pool([lists]) if self.table else lists

    @property
    def _takes_gaps(self) -> bool:
        """Whether `scores` in memory may have None for a candidate."""
        is_new = not (self.paths or isinstance(self.nbest, Lists))
        return is_new and bool(self._expected.fuses or self._expected.may_lack)

    def _as_expected(self, lists: Lists) -> Lists:
        expected = self._expected
        if holds_runs(lists, expected):
            lists = as_runs(lists, expected)
        if expected.runs:
            lists = in_order_of(expected.runs, lists)
        if not (expected.is_request and expected.may_lack):
            return lists
        absent = [x for x in expected.columns if x not in lists.relabelled(expected.columns).layout]
        gaps = {
            label: np.full(lists.rows, np.nan) for label in absent if label in expected.may_lack
        }
        return lists.with_columns(gaps) if lists.layout else lists

    def _can_repeat(self) -> bool:
        return all(str(path) != "-" and not Path(path).is_fifo() for path in self.paths)

    def _sample(self) -> int:
        """A pipe gets no second reading, so more of it is looked at first."""
        return SAMPLE_RECORDS if self._can_repeat() else _PIPE_SAMPLE

    def require_read(self) -> None:
        require_read_by([], self.settings)
        names = "format scores gains corpus queries"
        refuse_unused(self.settings, {names: ("lists that are yet to be read", False)})

    def stream(
        self,
        work: Callable[[Lists], Result],
        consume: Callable[[Iterator[Result]], object],
        *,
        distinct: bool = False,
        size: int = 0,
        alone: bool = False,
    ) -> bool:
        """Have `consume` take the `work` on each block of about `size` bytes, in id order.

        Returns False, perhaps after a false start, if the lists must be read whole instead.
        """
        settings, expected = self.settings, self._expected
        has_joins = settings.scores or settings.gains or settings.corpus or settings.queries
        if not self.paths or self.store or has_joins or expected.fuses or expected.is_whole:
            return False
        files = list(open_files(self.paths, settings, self.verbatim, self._sample(), expected))
        pools, last, can_repeat, check = files[0][1].pools, None, self._can_repeat(), Check()
        are_several = len(self.paths) > 1 or Path(self.paths[0]).is_dir()
        if are_several and files[0][1].tables and can_repeat and not distinct:
            return False  # Only all of them show whether they are systems.

        def extend(lists: Lists) -> Lists:
            return self._extended(check.block(lists), whole=False)

        def worked(blocks: list[Lists]) -> Result:
            return work(pool_extended(blocks, extend, distinct and pools))

        def watched() -> Iterator[list[Lists]]:
            nonlocal last
            for blocks in merged_blocks([(path, pieces) for path, _, pieces in files], size):
                # References, the source and labels can be matched only to all the keys.
                needs_all = distinct or self.inputs.count is not None
                if blocks[0].inputs.keys is not None and needs_all and can_repeat:
                    raise OutOfOrder(self.paths[0])
                if holds_runs(blocks[0], expected) and can_repeat:  # A block may lack a run.
                    raise OutOfOrder(self.paths[0])
                last = max(blocks, key=lambda lists: lists.ids[-1])
                yield blocks
            if last and last.inputs.keys is None:
                require_lines(last_id(last), self.inputs)

        def results(workers: int) -> Iterator[Result]:
            yield from threaded_map(worked, watched(), workers)
            check.finish()
            if self.annotator:
                self.annotator.finish()

        # A user's function may not be safe in threads, and a model must stop at Ctrl-C.
        is_alone = alone or (self.annotator and self.annotator.needs_main_thread)
        try:
            workers = 1 if is_alone else min(thread_count(), _MOST_WORKERS)
            consume(results(workers))
        except (OutOfOrder, Misread) as error:
            if not can_repeat or getattr(error, "is_final", False):
                raise
            return False
        return True

    def write(
        self,
        output: Callable[[Lists], np.ndarray],
        file: IO[bytes],
        filler: bytes = b"",
        *,
        alone: bool = False,
    ) -> None:
        """Nothing is written if the input has a fault. `filler` stands for an id without a list."""

        def block(lists: Lists) -> tuple[Lists, np.ndarray]:
            return lists, output(lists)

        def fill(blocks: Iterable[tuple[Lists, np.ndarray]]) -> None:
            spool.seek(0)
            spool.truncate()
            next_id = 0
            for lists, data in blocks:
                spool.write(filler * int(lists.ids[0] - next_id))
                spool.write(data.data)
                next_id = int(lists.ids[-1]) + 1
            count = lists.inputs.count if lists.inputs.keys is None else lists.inputs.size
            spool.write(filler * ((count or 0) - next_id))

        with SpooledTemporaryFile(_SPOOL_BYTES) as spool:
            if len(self.paths) > 1 or not self.stream(block, fill, alone=alone):
                fill([block(self.read(distinct=False))])
            spool.seek(0)
            copyfileobj(spool, file)

    def is_table(self) -> bool:
        is_file = bool(self.paths) and not self.store
        return bool(self.table or (is_file and opened_as(self.paths, self.settings)[0].tables))

    def first_table(self) -> Any:
        """Opened anew; None if the lists are no table."""
        if self.store or not self.paths:
            return self.table
        format, content = opened_as(self.paths, self.settings)
        return next(format.tables(content)) if format.tables else None

    def format_name(self) -> str:
        if self.store or not self.paths:
            return "a store" if self.store else "in memory"
        with suppress(RerankError):
            return format_name(opened_as(self.paths, self.settings)[0], self.paths[0])
        return "unknown"

    def records(self, edit: Callable[[Lists], Any], *, alone: bool = False) -> Iterator[Any]:
        """A table's own records, with the `Edits` that `edit` makes for some lists' rows.

        A file is read twice, so that only the edits need to be held. It gives its bytes in pieces,
        and a table in memory gives one object of its own kind.
        """
        from rerank.formats.tables.editing import Edits

        if len(self.paths) > 1 or any(map(os.path.isdir, self.paths)) or not self.is_table():
            raise RerankError("only one table has records to give back; choose another output")
        parts: list[tuple[np.ndarray, Any]] = []
        reading = Reading()

        def work(lists: Lists) -> tuple[np.ndarray, Any]:
            nonlocal reading
            reading = lists.inputs.reading or reading
            return lists.extras.get("place", np.arange(lists.rows)), edit(lists)

        if not self.stream(work, parts.extend, alone=alone):
            parts = [work(self.read(distinct=False))]
        edits = Edits.joined([edits.take_rows(np.argsort(places)) for places, edits in parts])
        if reading.merged is not None:
            edits = edits.take_rows(reading.merged)
        return self.first_table().edited(reading.plan, edits)

    def _extended(self, lists: Lists, whole: bool = True) -> Lists:
        lists = without_strays(self._with_texts(self._with_inputs(lists, whole)))
        return self.annotator(lists) if self.annotator else lists

    def _with_inputs(self, lists: Lists, whole: bool) -> Lists:
        """A request's source has a line for each input, whatever words those begin with."""
        inputs = self.inputs
        is_in_memory = inputs.source_file == Inputs.source_file
        if not (self._expected.is_request and is_in_memory) or inputs.count is None:
            return with_inputs(lists, inputs, whole=whole)
        if inputs.count != (count := last_id(lists) + 1):
            cause = f"has {inputs.count} lines for {count} inputs"
            raise RerankError(f"{'domains' if inputs.source is None else 'the source'} {cause}")
        source = lists.inputs.source if inputs.source is None else inputs.source
        return replace(lists, inputs=replace(lists.inputs, source=source, labels=inputs.labels))

    def _with_texts(self, lists: Lists) -> Lists:
        corpus, queries = self.settings.corpus, self.settings.queries
        if corpus or queries:
            from rerank.formats.corpus import with_passages, with_queries

            if queries and self.inputs.source is not None:
                raise RerankError(f"give {option('source')} or {option('queries')}, not both")
            lists = with_passages(lists, corpus) if corpus else lists
            lists = with_queries(lists, queries) if queries else lists
        if self._expected.needs_text and not lists.has_text:
            raise without_text("the model")
        return lists


@contextmanager
def rereadable(nbest: ListsLike) -> Iterator[ListsLike]:
    """The same lists, with a copy in place of a pipe."""
    paths = several(nbest, "n-best file") if isinstance(nbest, str | os.PathLike | tuple) else []
    if (
        len(paths) != 1
        or not isinstance(paths[0], str | os.PathLike)
        or not (str(paths[0]) == "-" or Path(paths[0]).is_fifo())
    ):
        yield nbest
        return
    with TemporaryDirectory(prefix="rerank-") as folder:
        with opened(paths[0]) as pipe, (copy := Path(folder, "input")).open("wb") as file:
            copyfileobj(pipe, file)
        yield copy
