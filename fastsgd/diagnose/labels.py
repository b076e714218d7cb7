"""Running facts about the labels: their balance, their order, and their shares in each shard."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fastsgd.core.errors import DataError, listing, option, quoted
from fastsgd.features.classes import MAX_CLASSES, doubt_classes, find_positive, object_to_many, object_to_none
from fastsgd.features.faults import RowFaults
from fastsgd.features.labels import MAX_LABELS, Label, LabelEncoder, ordered
from fastsgd.io.base import Origin

_SIGMAS = 5  # so that chance alone raises a warning about once in a million
_COMPARED = 32  # labels, between shards


class LabelFacts:
    def __init__(self, name: str, positive: Label | None) -> None:
        self.name, self._given = name, positive
        self.encoder = LabelEncoder(object_to_many if positive is None else object_to_none)
        self.missing = 0
        self.refusal: str | None = None  # why these are not classes, if they are not
        self._counts, self._positions = np.zeros(MAX_LABELS, np.int64), np.zeros(MAX_LABELS)
        self._rows = self._changes = 0
        self._last: int | None = None
        self._before_shard = 0, self._counts[:_COMPARED].copy()
        self._shards: list[tuple[str, int, NDArray[np.int64]]] = []

    def add(self, column: pa.Array, origin: Origin) -> NDArray[np.int64]:
        """Gives each row's code, or -1 where it has no label."""
        faults, unknown = RowFaults(origin, skip=True), np.full(len(column), -1)
        if self.refusal is not None:
            return unknown
        try:
            codes = self.encoder.encode(column, self.name, faults).astype(np.int64)
        except DataError as error:
            self.refusal = str(error)
            return unknown
        known = codes if faults.bad is None else codes[~faults.bad]
        self.missing += len(codes) - len(known)
        if len(known):
            counts = np.bincount(known)
            self._counts[: len(counts)] += counts
            self._positions[: len(counts)] += np.bincount(known, np.arange(len(known)) + (self._rows + 0.5))
            self._changes += int(np.count_nonzero(np.diff(known))) + (self._last not in (None, known[0]))
            self._rows, self._last = self._rows + len(known), int(known[-1])
        return codes if faults.bad is None else np.where(faults.bad, -1, codes)

    def end_shard(self, name: str) -> None:
        (rows, counts), self._before_shard = self._before_shard, (self._rows, self._counts[:_COMPARED].copy())
        self._shards.append((name, self._rows - rows, self._counts[:_COMPARED] - counts))

    def finish(self, where: str) -> Label | None:
        """Judge whether the labels are classes, and give the positive one."""
        seen, labels = self.encoder.labels, ordered(self.encoder.labels)
        if (
            self.refusal is None
            and self._given is None
            and (reason := doubt_classes(seen, self._counts[: len(seen)]))
        ):
            self.refusal = f"{where}: {reason}"
        if self.refusal is None and self._given is not None:
            return labels[find_positive(self._given, labels, where)]
        return labels[1] if len(labels) == 2 and self.refusal is None else None

    def balance(self) -> list[dict[str, Any]]:
        counts = {
            label: int(self._counts[self.encoder.code(label)]) for label in ordered(self.encoder.labels)
        }
        found = [
            {"label": label, "rows": rows, "share": rows / self._rows}
            for label, rows in counts.items()
            if rows
        ]
        return [] if self.refusal else found[:MAX_CLASSES]

    def warnings(self) -> Iterator[tuple[str, str]]:
        labels = ordered(self.encoder.labels)
        if self.refusal is not None:
            yield "labels", self.refusal
            return
        if self.missing:
            yield (
                "labels",
                f"{self.missing:,} rows have no label. Training needs {option('on_bad_row', 'skip')}.",
            )
        if len(labels) == 1:
            yield "labels", f"Every label is {listing(labels)}. Training needs two classes."
        elif len(labels) > 2 and self._given is None:
            yield (
                "labels",
                f"There are {len(labels):,} labels. Name the positive one with {option('positive')}, "
                f"or learn them all with {option('multiclass', 'softmax')} or {option('multiclass', 'ovr')}.",
            )
        if len(labels) > 1:
            yield from self._order()
            yield from self._by_shard()

    def _order(self) -> Iterator[tuple[str, str]]:
        counts, rows = self._counts[self._counts > 0], self._rows
        expected = rows * (1 - float(((counts / rows) ** 2).sum()))
        # In random order a label's mean place is the middle, give or take sqrt(1 / 12 count).
        drift = np.abs(self._positions[self._counts > 0] / counts / rows - 0.5)
        if self._changes < min(expected / 2, expected - _SIGMAS * math.sqrt(expected)):
            how = f"are sorted or grouped: they change {self._changes:,} times, not about {expected:,.0f}"
        elif (drift > np.maximum(0.05, _SIGMAS / np.sqrt(12 * counts))).any():
            how = "are partly sorted: their balance drifts from the first rows to the last"
        else:
            return
        yield (
            "sorted_labels",
            f"The labels {how}. Training shuffles them, which may take a temporary cache; "
            "`fastsgd convert --shuffle` does it once for all.",
        )

    def _by_shard(self) -> Iterator[tuple[str, str]]:
        shards = [shard for shard in self._shards if shard[1]]
        sizes = np.array([rows for _, rows, _ in shards])
        for code, label in enumerate(self.encoder.labels[:_COMPARED] if len(shards) > 1 else []):
            shares = np.array([counts[code] for *_, counts in shards]) / sizes
            overall = self._counts[code] / self._rows
            rarer = min(overall, 1 - overall)
            chance = _SIGMAS * np.sqrt(overall * (1 - overall) / sizes) + _SIGMAS / sizes
            excess = np.abs(shares - overall) - np.maximum(chance, rarer / 4)
            if excess.max() > 0:
                at = int(excess.argmax())
                yield (
                    "shards",
                    f"The label {quoted(label)} is {shares[at]:.2%} of {shards[at][0]}, but {overall:.2%} of all rows.",
                )
                return
