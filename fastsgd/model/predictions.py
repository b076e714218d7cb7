"""Predictions as a table: a stream of record batches, or a file."""

import contextlib
import numbers
from collections.abc import Generator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from fastsgd.core.errors import SettingError, option
from fastsgd.core.losses import LOSSES
from fastsgd.io.columns import column_of, with_nulls
from fastsgd.io.roles import Column
from fastsgd.model.fitted import Fitted
from fastsgd.model.kept import KeptColumns, conform
from fastsgd.model.linear import Floats
from fastsgd.model.links import link_of
from fastsgd.model.scoring import Scoring, class_numbers, probabilities
from fastsgd.model.weights import class_column
from fastsgd.model.writers.tables import write_batches

Batches = Generator[pa.RecordBatch, None, None]


class ScoreColumns:
    """Which scores the table has, and of which rows.

    Past two classes, `margin` and `probability` are lists with an entry for each class, unless there is a `top_k`.
    """

    def __init__(
        self, fitted: Fitted, min_probability: float | None = None, top_k: int | None = None
    ) -> None:
        self._fitted, self._least, self._top_k = fitted, min_probability, top_k
        self._classes, self._is_binary = class_column(fitted), fitted.classes.positive is not None
        if min_probability is not None:
            link_of(fitted.settings["loss"])
            if not isinstance(min_probability, numbers.Real) or not 0 <= float(min_probability) <= 1:
                raise SettingError(
                    f"{option('min_probability', min_probability)} must be a number from 0 to 1."
                )
        if top_k is not None and self._is_binary:
            raise SettingError(f"{option('top_k', top_k)} is for more than two classes. Leave it out.")
        if top_k is not None and not (
            isinstance(top_k, numbers.Integral) and 1 <= top_k <= len(self._classes)
        ):
            raise SettingError(
                f"{option('top_k', top_k)} must be a whole number from 1 to {len(self._classes):,}."
            )
        columns = self.compute(np.empty((0, len(fitted.linear.offset))))[0]
        self.schema = pa.schema([(name, values.type) for name, values in columns.items()])

    def compute(self, margins: Floats) -> tuple[dict[str, pa.Array], np.ndarray | None]:
        """Give the columns, and the places of their rows if some are left out. A skipped row is null."""
        fitted, picks, scores = self._fitted, None, {"margin": margins}
        if LOSSES[fitted.settings["loss"]].probability is not None:
            scores["probability"] = probabilities(fitted, margins)
        if self._least is not None:
            deciding = scores["probability"][:, 1] if self._is_binary else scores["probability"].max(axis=1)
            picks = np.flatnonzero(deciding >= self._least)
            scores = {name: values[picks] for name, values in scores.items()}
        columns = (
            self._of_every_class(scores) if self._top_k is None else self._of_likeliest(scores, self._top_k)
        )
        if (skipped := np.isnan(scores["margin"][:, 0])).any():
            places = with_nulls(np.arange(len(skipped)), skipped)
            columns = {name: values.take(places) for name, values in columns.items()}
        return columns, picks

    def _of_every_class(self, scores: dict[str, Floats]) -> dict[str, pa.Array]:
        columns = {
            name: column_of(values[:, -1] if self._is_binary else values) for name, values in scores.items()
        }
        predicted = class_numbers(self._fitted, scores["margin"])
        return columns | {"prediction": self._classes.take(column_of(predicted))}

    def _of_likeliest(self, scores: dict[str, Floats], count: int) -> dict[str, pa.Array]:
        name = "probability" if "probability" in scores else "margin"
        remaining, rows, columns = scores["margin"].copy(), np.arange(len(scores[name])), {}
        for suffix in ("", *(f"_{rank}" for rank in range(2, count + 1))):
            best = remaining.argmax(axis=1)
            columns[f"prediction{suffix}"] = self._classes.take(column_of(best))
            columns[f"{name}{suffix}"] = column_of(scores[name][rows, best])
            remaining[rows, best] = -np.inf
        return columns


class Predictions:
    """The kept columns, and then the scores."""

    def __init__(self, scoring: Scoring, keep: Sequence[Column], scores: ScoreColumns) -> None:
        self._scoring, self._scores = scoring, scores
        self._kept = KeptColumns(scoring.reader, keep, scores.schema.names)
        self._types: dict[str, pa.DataType] | None = None

    def no_rows(self) -> pa.RecordBatch:
        kept = [(name, min(self._kept.declared_types(name), key=str)) for name in self._kept.sources]
        schema = pa.schema([*kept, *self._scores.schema])
        return pa.RecordBatch.from_arrays([pa.nulls(0, kind) for kind in schema.types], schema=schema)

    def stream(self) -> Batches:
        """Make a pass with counts of its own, whose batches all have one schema."""
        scoring = self._scoring.start_afresh()
        if self._types is None:
            self._types = self._kept.settle_types(scoring.resources)
        with contextlib.closing(scoring.scan(extra=self._kept.in_part)) as scan:
            for scored in scan:
                place = scored.encoded.chunk.origin.place(scored.span.start)
                kept = {
                    name: conform(values, name, self._types.setdefault(name, values.type), place)
                    for name, values in self._kept.read(scored.encoded, scored.span).items()
                }
                yield self._join(kept, scored.margins)
        scoring.warn_of_losses()

    def write(self, path: str, kind: str) -> int:
        """Write a file, which can widen a kept column later as a stream cannot. Give the number of its rows."""
        scoring, kept = self._scoring, self._kept.as_lines() if kind == "jsonl" else self._kept
        with contextlib.closing(scoring.scan(extra=kept.in_part)) as scan:
            batches = (self._join(kept.read(scored.encoded, scored.span), scored.margins) for scored in scan)
            classes = scoring.fitted.classes.names
            rows = write_batches(path, kind, batches, self.no_rows().schema, scoring.resources, classes)
        scoring.warn_of_losses()
        return rows

    def _join(self, kept: dict[str, pa.Array], margins: Floats) -> pa.RecordBatch:
        scores, picks = self._scores.compute(margins)
        if picks is not None:
            kept = {name: values.take(column_of(picks)) for name, values in kept.items()}
        return pa.RecordBatch.from_pydict(kept | scores)


class ScoreBatches(Batches):
    """A generator of record batches, and an Arrow stream. Each query of the stream gets all the rows."""

    def __init__(self, predictions: Predictions) -> None:
        self._predictions = predictions
        self._schema: pa.Schema | None = None
        # A pass that was begun to learn the schema. Its next reader takes it, as the data may be a stream.
        self._begun: list[tuple[pa.RecordBatch, Batches]] = []
        self._own = _resume(self._begun, predictions)

    @property
    def schema(self) -> pa.Schema:
        if self._schema is None:
            batches = self._predictions.stream()
            if (first := next(batches, None)) is None:
                first = self._predictions.no_rows()
            self._begun.append((first, batches))
            self._schema = first.schema
        return self._schema

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        batches = _resume(self._begun, self._predictions)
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


def _resume(begun: list[tuple[pa.RecordBatch, Batches]], predictions: Predictions) -> Batches:
    """Nothing is taken until a batch is asked for: DuckDB opens several streams for a query, and reads one."""
    try:
        first, rest = begun.pop()
    except IndexError:
        yield from predictions.stream()
        return
    with contextlib.closing(rest):
        yield first
        yield from rest
