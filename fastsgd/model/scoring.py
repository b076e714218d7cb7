"""One pass of a model over data, in file order."""

import collections
import contextlib
import copy
import functools
import sys
from collections.abc import Callable, Generator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fastsgd.core.errors import warn
from fastsgd.core.losses import LOSSES
from fastsgd.core.resources import Resources, advising
from fastsgd.core.rows import Rows
from fastsgd.features.encode import column
from fastsgd.features.labels import LabelEncoder
from fastsgd.features.numbers import decoded
from fastsgd.io.base import Chunk
from fastsgd.io.columns import column_of
from fastsgd.io.dataset import as_dataset
from fastsgd.model.fitted import Fitted
from fastsgd.model.linear import Floats, Scores
from fastsgd.model.links import class_probabilities
from fastsgd.model.margins import tile_rows
from fastsgd.model.novelty import Novelties, NoveltyCounter
from fastsgd.model.room import beside_weights, check_width
from fastsgd.model.text_margins import TextMargins
from fastsgd.render.progress import Progress
from fastsgd.stream.reading.budget import Budget
from fastsgd.stream.reading.conventions import open_for
from fastsgd.stream.reading.idle import warn_of_roles
from fastsgd.stream.reading.reader import EncodedChunk, Reader
from fastsgd.stream.reading.shards import BlockRef

_CHUNK_MARGINS = 1 << 20
_SPARSE_ROW_BYTES = 64  # a low guess


class ScoredSpan(NamedTuple):
    """Adjacent rows of one chunk, and their margins as (rows, outputs). Those of a `bad` row are NaN."""

    encoded: EncodedChunk
    span: slice
    rows: Rows
    margins: Floats
    bad: NDArray[np.bool_] | None

    def column(self, name: str) -> pa.Array:
        """Give one of the scan's `extra` columns."""
        return plain_column(self.encoded.stored, name, self.span)


class Scoring:
    """A model bound to data. `counts` gathers what was missing, unseen and skipped."""

    def __init__(self, fitted: Fitted, data: Any, resources: Resources, labelled: bool) -> None:
        data = as_dataset(data)
        self.fitted, self.positive = fitted, data._positive
        self.resources = beside_weights(
            resources, fitted.linear.sparse.nbytes + 2 * fitted.linear.numeric.nbytes
        )
        parts = open_for(data, fitted.features)
        self._texts = TextMargins(fitted.features, fitted.linear)
        features = replace(self._texts.other_features, namespaces=())  # Only penalties go by those.
        self.reader = Reader(data, parts, features, labelled=labelled, training=False)
        check_width(self.reader, resources)
        warn_of_roles(data._roles, parts[0], self.reader.bindings[0], labelled)
        self.counter = NoveltyCounter(fitted)
        self._reset()

    def _reset(self) -> None:
        self.novelties = self.counter.count_nothing()
        self.counts = collections.Counter[str]()
        self.first_skipped: str | None = None
        self.rows = 0

    def start_afresh(self) -> "Scoring":
        """Give a copy with counts of its own, for another pass."""
        twin = copy.copy(self)
        twin._reset()
        return twin

    def scan(
        self,
        encoder: LabelEncoder | None = None,
        extra: Callable[[int], Sequence[str]] = lambda part: (),
        refs: Sequence[BlockRef] | None = None,
    ) -> Generator[ScoredSpan, None, None]:
        """Score every row. `extra` names more columns of each part to read.

        A chunk is scored on the thread that decodes it. If it has too many rows for all their margins to be
        held, the rest are scored as they are asked for.
        """
        budget, most = self._plan()

        def score(encoded: EncodedChunk, span: slice) -> tuple[Scores, Novelties]:
            rows, binding = _span_of(encoded.rows, span), self.reader.bindings[encoded.ref.part]
            scores, bad = self.fitted.linear.score(rows), encoded.faults.bad
            good = rows if bad is None else rows.take(np.flatnonzero(~bad[span]))
            texts = self._texts.add(encoded.chunk, span, binding, scores.margins)
            return scores, self.counter.count(good, scores.known, texts)

        work = functools.partial(score, span=slice(0, most))
        scan = self.reader.scan(budget, encoder, refs, extra=extra, work=work, in_place=True)
        with advising(), Progress(self.resources.progress) as progress, contextlib.closing(scan):
            progress.stage("Scoring" if encoder is None else "Evaluating", self.reader.rows)
            for encoded in scan:
                for first in range(0, len(encoded.rows), most):
                    span = slice(first, min(first + most, len(encoded.rows)))
                    (scores, novelties), encoded.result = encoded.result or score(encoded, span), None
                    self.novelties += novelties
                    rows = _span_of(encoded.rows, span)
                    yield self._check(encoded, span, rows, scores)
                    progress.advance(len(rows))
                self.rows += len(encoded.rows)
                if encoded.faults.bad is not None:
                    self.counts.update(skipped_rows=encoded.faults.count)
                    self.first_skipped = self.first_skipped or encoded.faults.first
                self.novelties = self.counter.add_indices(self.novelties, encoded.rows, "The data to score")

    def _plan(self) -> tuple[Budget, int]:
        """Size the chunks by their margins, and give the most rows to score at once."""
        outputs = len(self.fitted.linear.offset)
        features = self.fitted.features
        usual = Budget.of(self.resources)
        if outputs == 1:
            return usual, sys.maxsize
        tile, request = tile_rows(outputs, features.dense), usual.request()
        row_bytes = max(4, 4 * features.dense + _SPARSE_ROW_BYTES * bool(features.slots))
        shrink = max(1, round(request.chunk_bytes / row_bytes / max(tile, _CHUNK_MARGINS // outputs)))
        tiles = -(-max(2 * _CHUNK_MARGINS, request.block_bytes // 4) // (tile * outputs))
        return Budget.of(self.resources, outputs=8 * shrink), tile * tiles

    def _check(self, encoded: EncodedChunk, span: slice, rows: Rows, scores: Scores) -> ScoredSpan:
        margins, faults = scores.margins, encoded.faults
        if not (finite := np.isfinite(margins)).all():
            # Columns in place were not searched for an infinity, which has its own message.
            self.reader.encode(encoded.ref, encoded.stored)
            overflowed = np.zeros(len(encoded.rows), bool)
            overflowed[span] = ~finite.all(axis=1)
            faults.flag(
                overflowed,
                lambda row: ("its values are too large for the margin to be a finite number", None),
            )
        self.counts.update(missing_values=scores.missing, unseen_indices=scores.unseen)
        if faults.bad is None:
            return ScoredSpan(encoded, span, rows, margins, None)
        margins[faults.bad[span]] = np.nan
        return ScoredSpan(encoded, span, rows, margins, faults.bad[span])

    def warn_of_losses(self) -> None:
        if count := self.counts["skipped_rows"]:
            warn(f"{count:,} bad rows were not scored. The first: {self.first_skipped}")
        if count := self.counts["unseen_indices"]:
            warn(
                f"{self.reader.name}: {count:,} values have an index that training never saw, and were ignored."
            )
        for message in self.counter.list_warnings(self.novelties, self.reader.name):
            warn(message)

    @advising()
    def collect(self, convert: Callable[[Floats], NDArray[Any]]) -> NDArray[Any]:
        """Join what `convert` makes of the margins, without holding those of all rows.

        Where the result is of integers, a skipped row has -1.
        """
        none, filled = convert(np.empty((0, len(self.fitted.linear.offset)))), 0
        out = np.empty((self.reader.rows or 0, *none.shape[1:]), none.dtype)
        for scored in self.scan():
            count = len(scored.rows)
            if filled + count > len(out):  # Resizing in place never holds the result twice.
                out.resize((filled + count + filled // 8, *none.shape[1:]), refcheck=False)
            out[filled : filled + count] = convert(scored.margins)
            if scored.bad is not None and out.dtype.kind == "i":
                out[filled : filled + count][scored.bad] = -1
            filled += count
        out.resize((filled, *none.shape[1:]), refcheck=False)
        self.warn_of_losses()
        return out


def _span_of(rows: Rows, span: slice) -> Rows:
    return rows if span.stop - span.start >= len(rows) else rows.slice(span.start, span.stop, in_place=True)


def plain_column(chunk: Chunk, name: str, span: slice = slice(None)) -> pa.Array:
    values = column(chunk, name)[span]
    return column_of(values) if isinstance(values, np.ndarray) else decoded(values)


def class_numbers(fitted: Fitted, margins: Floats) -> NDArray[np.int64]:
    """Give the position of each row's class."""
    if fitted.classes.positive is None:
        return margins.argmax(axis=1)
    return (margins[:, 0] >= fitted.threshold).astype(np.int64)


def probabilities(fitted: Fitted, margins: Floats) -> Floats:
    """Give a column of probabilities for each class."""
    probability = LOSSES[fitted.settings["loss"]].probability
    assert probability is not None
    out = np.empty((len(margins), len(fitted.classes.names)))
    softmax, step = fitted.settings["multiclass"] == "softmax", (1 << 17) // out.shape[1] + 1
    for first in range(0, len(margins), step):
        some = margins[first : first + step]
        if fitted.classes.positive is not None:
            out[first : first + step] = probability(np.hstack([-some, some]))
        else:
            out[first : first + step] = class_probabilities(some, probability, softmax)
    return out
