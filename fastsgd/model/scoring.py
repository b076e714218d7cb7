"""One pass of a model over data, in file order."""

import collections
import contextlib
from collections.abc import Generator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fastsgd.core.errors import SettingError, listing, option, warn
from fastsgd.core.losses import LOSSES
from fastsgd.core.resources import Resources, advising
from fastsgd.core.rows import Rows
from fastsgd.features.encode import column
from fastsgd.features.labels import LabelEncoder
from fastsgd.features.numbers import decoded
from fastsgd.io.columns import column_of, with_nulls
from fastsgd.io.dataset import as_dataset
from fastsgd.io.roles import Column
from fastsgd.model.fitted import Fitted
from fastsgd.model.kept import KeptColumn
from fastsgd.model.linear import Floats, Scores
from fastsgd.model.links import class_probabilities
from fastsgd.model.novelty import Lookout, Novelties
from fastsgd.model.room import beside_weights, check_width
from fastsgd.model.weights import class_column
from fastsgd.render.progress import Progress
from fastsgd.stream.reading.budget import Budget
from fastsgd.stream.reading.idle import warn_of_roles
from fastsgd.stream.reading.reader import EncodedChunk, Reader
from fastsgd.stream.reading.shards import BlockRef


class Scoring:
    """Each chunk's `result` holds its `Scores`. `counts` gathers what was missing, unseen and skipped."""

    def __init__(self, fitted: Fitted, data: Any, resources: Resources, labelled: bool) -> None:
        data = as_dataset(data)
        self.fitted, self.positive = fitted, data._positive
        self.resources = beside_weights(
            resources, fitted.linear.sparse.nbytes + 2 * fitted.linear.numeric.nbytes
        )
        parts = data._open(fitted.features.columns if fitted.features.named else ())
        self.reader = Reader(data, parts, fitted.features, labelled=labelled, training=False)
        check_width(self.reader, resources)
        warn_of_roles(data._roles, parts[0], self.reader.bindings[0], labelled)
        self.lookout = Lookout(fitted)
        self.novelties = self.lookout.nothing()
        self.counts = collections.Counter[str]()
        self.first_skipped: str | None = None

    def scan(
        self,
        encoder: LabelEncoder | None = None,
        extra: Sequence[tuple[Column, str]] = (),
        refs: Sequence[BlockRef] | None = None,
    ) -> Generator[EncodedChunk, None, None]:
        budget = Budget.of(self.resources, outputs=len(self.fitted.linear.offset))
        scan = self.reader.scan(budget, encoder, refs, extra=extra, work=self._work, in_place=True)
        self.novelties = self.lookout.nothing()
        with advising(), Progress(self.resources.progress) as progress, contextlib.closing(scan):
            progress.stage("Scoring" if encoder is None else "Evaluating", self.reader.rows)
            for encoded in scan:
                encoded.result, novelties = encoded.result
                margins, missing, unseen = encoded.result
                problem = "its values are too large for the margin to be a finite number"
                if not (finite := np.isfinite(margins)).all():
                    # Columns in place were not searched for an infinity, which has its own message.
                    self.reader.encode(encoded.ref, encoded.chunk)
                    encoded.faults.flag(~finite.all(axis=1), lambda row, problem=problem: (problem, None))  # type: ignore[misc]
                self.counts.update(missing_values=missing, unseen_indices=unseen)
                if encoded.faults.bad is not None:
                    margins[encoded.faults.bad] = np.nan
                    self.counts.update(skipped_rows=encoded.faults.count)
                    self.first_skipped = self.first_skipped or encoded.faults.first
                    novelties = self.lookout.count(encoded.good())
                self.novelties = self.lookout.with_indices(self.novelties + novelties, encoded.rows)
                yield encoded
                progress.advance(len(margins))

    def _work(self, rows: Rows) -> tuple[Scores, Novelties]:
        return self.fitted.linear.score(rows), self.lookout.count(rows)

    def column(self, encoded: EncodedChunk, name: Column, role: str) -> tuple[str, pa.Array]:
        """One of the `extra` columns."""
        found = self.reader.find(encoded.ref.part, name, role)
        values = column(encoded.chunk, found)
        return found, column_of(values) if isinstance(values, np.ndarray) else decoded(values)

    def warn_of_losses(self) -> None:
        if count := self.counts["skipped_rows"]:
            warn(f"{count:,} bad rows were not scored. The first: {self.first_skipped}")
        if count := self.counts["unseen_indices"]:
            warn(
                f"{self.reader.name}: {count:,} values have an index that training never saw, and were ignored."
            )
        for message in self.lookout.warnings(self.novelties, self.reader.name):
            warn(message)

    @advising()
    def margins(self) -> Floats:
        """Of all rows, as (rows, outputs)."""
        out, filled = np.empty((self.reader.rows or 0, len(self.fitted.linear.offset))), 0
        for encoded in self.scan():
            count = len(encoded.rows)
            if filled + count > len(out):  # Resizing in place never holds the margins twice.
                out.resize((filled + count + filled // 8, out.shape[1]), refcheck=False)
            out[filled : filled + count] = encoded.result.margins
            filled += count
        out.resize((filled, out.shape[1]), refcheck=False)
        self.warn_of_losses()
        return out

    def batches(self, keep: Sequence[Column]) -> Generator[pa.RecordBatch, None, None]:
        columns = [KeptColumn(self.reader, name) for name in keep]
        with contextlib.closing(self.scan(extra=[(name, "keep") for name in keep])) as scan:
            for encoded in scan:
                kept = {
                    each.name: each.conform(self.column(encoded, name, "keep")[1], encoded.chunk.origin)
                    for name, each in zip(keep, columns, strict=True)
                }
                yield self.batch(encoded, kept)
        self.warn_of_losses()

    def batch(
        self, encoded: EncodedChunk, kept: dict[str, pa.Array], only: Sequence[str] = ()
    ) -> pa.RecordBatch:
        """The kept columns, then the scores: all of them, or `only` these."""
        scores = score_columns(self.fitted, encoded.result.margins, encoded.faults.bad)
        scores = {name: scores[name] for name in only or scores}
        if clashes := [name for name in kept if name in scores]:
            raise SettingError(
                f"{option('keep')} names {listing(clashes)}, which the output has too. Rename it first."
            )
        return pa.RecordBatch.from_arrays([*kept.values(), *scores.values()], [*kept, *scores])


def class_numbers(fitted: Fitted, margins: Floats) -> NDArray[np.int64]:
    if fitted.classes.positive is None:
        return margins.argmax(axis=1)
    return (margins[:, 0] >= fitted.threshold).astype(np.int64)


def probabilities(fitted: Fitted, margins: Floats) -> Floats:
    """One column a class."""
    probability = LOSSES[fitted.settings["loss"]].probability
    assert probability is not None
    out = np.empty((len(margins), len(fitted.classes.names)))
    for first in range(0, len(margins), 1 << 16):
        some = margins[first : first + (1 << 16)]
        if fitted.classes.positive is not None:
            out[first : first + len(some)] = probability(np.hstack([-some, some]))
            continue
        softmax = fitted.settings["multiclass"] == "softmax"
        out[first : first + len(some)] = class_probabilities(some, probability, softmax)
    return out


def score_columns(fitted: Fitted, margins: Floats, bad: NDArray[np.bool_] | None) -> dict[str, pa.Array]:
    """With more than two classes, `margin` and `probability` are lists with an entry for each class."""
    binary = fitted.classes.positive is not None
    columns = {"margin": column_of(margins[:, 0] if binary else margins)}
    if LOSSES[fitted.settings["loss"]].probability is not None:
        found = probabilities(fitted, margins)
        columns["probability"] = column_of(found[:, 1] if binary else found)
    columns["prediction"] = class_column(fitted).take(column_of(class_numbers(fitted, margins)))
    if bad is None:
        return columns
    picks = with_nulls(np.arange(len(bad)), bad)
    return {name: values.take(picks) for name, values in columns.items()}
