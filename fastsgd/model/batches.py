"""Scores that Python iterates, and that DuckDB, Polars and pyarrow read as a table."""

import contextlib
import copy
from collections.abc import Generator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from fastsgd.io.roles import Column
from fastsgd.model.scoring import Scoring, score_columns

Pass = Generator[pa.RecordBatch, None, None]


class ScoreBatches(Pass):
    """A generator of record batches, and an Arrow stream. Each query of the stream gets all the rows."""

    def __init__(self, scoring: Scoring, keep: Sequence[Column]) -> None:
        self._scoring, self._keep = scoring, keep
        self._schema: pa.Schema | None = None
        # A pass that was begun to learn the schema. Its next reader takes it, as the data may be a stream.
        self._begun: list[tuple[pa.RecordBatch, Pass]] = []
        self._own = _resumed(self._begun, scoring, keep)

    @property
    def schema(self) -> pa.Schema:
        if self._schema is None:
            batches = _fresh(self._scoring, self._keep)
            if (first := next(batches, None)) is None:
                first = self._no_rows()
            self._begun.append((first, batches))
            self._schema = first.schema
        return self._schema

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        batches = _resumed(self._begun, self._scoring, self._keep)
        return pa.RecordBatchReader.from_batches(self.schema, batches).__arrow_c_stream__(requested_schema)

    def send(self, value: None) -> pa.RecordBatch:
        batch = self._own.send(value)
        self._schema = batch.schema
        return batch

    def throw(self, *error: Any) -> pa.RecordBatch:
        return self._own.throw(*error)

    def close(self) -> None:
        self._own.close()
        while self._begun:
            self._begun.pop()[1].close()

    def _no_rows(self) -> pa.RecordBatch:
        fitted, reader = self._scoring.fitted, self._scoring.reader
        kept = {reader.find(0, name, "keep"): pa.nulls(0) for name in self._keep}
        scores = score_columns(fitted, np.empty((0, len(fitted.linear.offset))), None)
        return pa.RecordBatch.from_pydict(kept | scores)


def _fresh(scoring: Scoring, keep: Sequence[Column]) -> Pass:
    """A pass with counts of its own. `scoring` itself never reads."""
    shared = {id(each): each for each in (scoring.fitted, scoring.reader)}
    return copy.deepcopy(scoring, shared).batches(keep)


def _resumed(begun: list[tuple[pa.RecordBatch, Pass]], scoring: Scoring, keep: Sequence[Column]) -> Pass:
    """Nothing is taken until a batch is asked for: DuckDB opens several streams for a query, and reads one."""
    try:
        first, rest = begun.pop()
    except IndexError:
        yield from _fresh(scoring, keep)
        return
    with contextlib.closing(rest):
        yield first
        yield from rest
