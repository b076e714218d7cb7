"""What training saw, kept with the model so that scoring or a later run can tell when its data is unlike that."""

import functools
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.jit import bare_kernel
from fastsgd.core.rows import Rows, frozen
from fastsgd.features.hashing import hash_bytes, salt
from fastsgd.features.scaling.scaling import Scaling
from fastsgd.features.spec import Features
from fastsgd.model.sizes import measure_ranges, pick_rows

_MEASURED_ROWS = 256
_VISIT, _ALL = 128, 0.99  # rows; and a share of the values
_PROBES, _PROBED_ENTRIES = 16, 100_000


@dataclass(frozen=True)
class Seen:
    # By column, the share of values that would be new in more data like the sample.
    new_shares: dict[str, float] = field(default_factory=dict)
    dates: dict[str, tuple[float, float]] = field(default_factory=dict)  # the first and the last, in seconds
    # Sparse indices whose neighbours are much more or less common, each with the share of rows that have it.
    index_shares: dict[int, float] = field(default_factory=dict)
    # A column for each dense value, if known: the 5th and 95th percentiles of its size where it is not 0, and
    # the share missing.
    ranges: NDArray[np.float64] = field(default_factory=lambda: np.empty((3, 0)))
    # By column of categories or text, the share of rows with a value, in the run that had the least.
    filled: dict[str, float] = field(default_factory=dict)

    @classmethod
    def of(cls, features: Features, scaling: Scaling, sample: Rows, earlier: "Seen") -> "Seen":
        """Describe a sample whose dictionary has no slot twice, together with what an earlier run saw."""
        ranges = measure_ranges(scaling, sample, earlier.ranges)
        if features.kind == "indexed":
            return cls(index_shares=_telling_indices(sample), ranges=ranges)
        dates = {}
        for name in filter(features.dense_places.__contains__, features.dates):
            values = np.append(sample.dense[:, features.dense_places[name]], earlier.dates.get(name, ()))
            if (values := values[np.isfinite(values)]).size:
                dates[name] = float(values.min()), float(values.max())
        # Good and Turing: a value is new about as often as values are seen only once.
        uses = sample.count_uses()
        shares = shares_of(
            count_entries(sample, len(features.fields), uses, uses == 1), features, sample.slots
        )
        if count := len(features.categorical):
            # The rows of one request are one visit. But where no value has two, nothing tells what new rows hold.
            visits = count_entries(sample, len(features.fields), uses, _find_passing(sample))
            by_visit = shares_of(visits, features, sample.slots)[:count]
            shares[:count] = np.where(by_visit < _ALL, by_visit, shares[:count])
        columns = (*features.categorical, *features.text)
        new_shares = dict(zip(columns, shares.round(4).tolist(), strict=False))
        probed, *counts = count_filled(features, sample, _MEASURED_ROWS).tolist()
        filled = {
            name: min(round(count / probed, 4), earlier.filled.get(name, 1))
            for name, count in zip(columns, counts, strict=True)
        }
        return cls(new_shares, dates, ranges=ranges, filled=filled)

    def to_json(self) -> dict[str, Any]:
        return {
            "new_shares": self.new_shares,
            "filled": self.filled,
            "dates": self.dates,
            "index_shares": list(self.index_shares.items()),
        }

    @classmethod
    def from_json(cls, document: dict[str, Any], ranges: NDArray[np.float64]) -> "Seen":
        return cls(
            {name: float(share) for name, share in document["new_shares"].items()},
            {name: (float(first), float(last)) for name, (first, last) in document["dates"].items()},
            {int(index): float(share) for index, share in document["index_shares"]},
            ranges,
            document.get("filled", {}),
        )


def count_filled(features: Features, rows: Rows, most: int) -> NDArray[np.int64]:
    """Probe up to so many rows. Count them, and then those with a value in each column of categories or text."""
    columns, picks = len(features.categorical) + len(features.text), pick_rows(len(rows), most)
    is_filled = np.zeros((len(picks), len(features.fields)), np.bool_)
    if columns:
        some = rows.take(picks)
        slots, fields = some.slots[some.indices], some.fields[some.indices]
        missing = np.append(_hash_missing(features.categorical) % features.hashed_slots, -1)
        has_value = slots != missing.take(fields, mode="clip")
        is_filled[np.repeat(np.arange(len(some)), np.diff(some.indptr))[has_value], fields[has_value]] = True
    return np.append(len(picks), is_filled[:, :columns].sum(axis=0))


@functools.lru_cache(maxsize=8)
def _hash_missing(columns: tuple[str, ...]) -> NDArray[np.int64]:
    return np.array([hash_bytes(b"", salt(name)) for name in columns], np.int64)


def _find_passing(rows: Rows) -> NDArray[np.bool_]:
    """Mark the entries of the dictionary whose rows are all neighbours."""
    first, last = np.zeros((2, len(rows.slots)), np.int64)
    _find_spans(rows.indptr, rows.indices, first, last)
    return last - first <= min(_VISIT, len(rows) // 100)


@bare_kernel
def _find_spans(
    indptr: NDArray[np.int64], indices: NDArray[np.uint32], first: NDArray[np.int64], last: NDArray[np.int64]
) -> None:
    for row in range(1, len(indptr)):
        for at in range(indptr[row - 1], indptr[row]):
            first[indices[at]], last[indices[at]] = first[indices[at]] or row, row


def count_entries(
    rows: Rows, fields: int, uses: NDArray[np.uint32], chosen: NDArray[np.bool_]
) -> NDArray[np.int64]:
    """Count for each field the non-zeros that use the `chosen` entries of the dictionary, and all its non-zeros."""
    counts = np.zeros((2, fields), np.int64)
    if fields:
        _add_by_field(frozen(rows.fields), frozen(uses), frozen(chosen), counts)
    return counts


@bare_kernel
def _add_by_field(
    fields: NDArray[np.uint16], uses: NDArray[np.uint32], chosen: NDArray[np.bool_], counts: NDArray[np.int64]
) -> None:
    for at in range(len(fields)):
        counts[0, fields[at]] += uses[at] * chosen[at]
        counts[1, fields[at]] += uses[at]


def shares_of(
    counts: NDArray[np.int64], features: Features, taken: NDArray[np.uint32]
) -> NDArray[np.float64]:
    """Turn `count_entries` into shares, adding the values that passed for known by falling into a `taken` slot."""
    full = len(taken) / max(features.hashed_slots, 1)
    return np.minimum(counts[0] / np.maximum(counts[1], 1) / (max(1 - full, 0.01) if full > 0.01 else 1), 1)


def index_shares(rows: Rows) -> tuple[int, dict[int, float]]:
    """Some of the rows: how many, and the share of them that has each index."""
    if (step := -(-len(rows.indices) // _PROBED_ENTRIES)) > 1:
        rows = rows.take(np.arange(0, len(rows), step))
    indices, counts = np.unique(rows.indices, return_counts=True)
    common = np.argsort(-counts, kind="stable")[:2000] if len(indices) > 2000 else slice(None)
    edges = [0, -1] if len(indices) else []
    picks = np.union1d(np.arange(len(indices))[common], np.arange(len(indices))[edges])
    return len(rows), dict(zip(indices[picks].tolist(), (counts[picks] / len(rows)).tolist(), strict=True))


def _telling_indices(sample: Rows) -> dict[int, float]:
    shares = index_shares(sample)[1]
    steps = {
        at: abs(shares.get(at, 0) - shares.get(at + 1, 0)) for index in shares for at in (index - 1, index)
    }
    steepest = sorted(steps, key=steps.__getitem__, reverse=True)[:_PROBES]
    return {index: round(shares.get(index, 0.0), 4) for at in sorted(steepest) for index in (at, at + 1)}
