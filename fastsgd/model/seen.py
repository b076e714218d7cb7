"""What training saw, kept with the model so that scoring can tell when its data is unlike that."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.jit import bare_kernel
from fastsgd.core.rows import Rows, frozen
from fastsgd.features.spec import Features

_u = np.uint64
_PROBES, _PROBED_ENTRIES = 16, 100_000
Bits = NDArray[np.uint8]


def bits_of(flags: NDArray[np.bool_]) -> Bits:
    return np.packbits(flags, bitorder="little")


@dataclass(frozen=True)
class Seen:
    slots: Bits = field(default_factory=lambda: np.empty(0, np.uint8))  # a bit for each hashed slot
    # By column, the share of values that would be new in more data like the sample.
    new_shares: dict[str, float] = field(default_factory=dict)
    dates: dict[str, tuple[float, float]] = field(default_factory=dict)  # the first and the last, in seconds
    # Sparse indices whose neighbours are much more or less common, each with the share of rows that have it.
    index_shares: dict[int, float] = field(default_factory=dict)

    @classmethod
    def of(cls, features: Features, sample: Rows, earlier: "Seen | None") -> "Seen":
        """`earlier` is that of a model that is being continued."""
        earlier, dates = earlier or cls(), {}
        for name in filter(features.dense_places.__contains__, features.dates):
            values = np.append(sample.dense[:, features.dense_places[name]], earlier.dates.get(name, ()))
            if (values := values[np.isfinite(values)]).size:
                dates[name] = float(values.min()), float(values.max())
        if features.kind == "indexed":
            return cls(index_shares=_telling_indices(sample))
        if not (columns := (*features.categorical, *features.text)):
            return cls(dates=dates)
        once, twice = np.zeros((2, -(-features.hashed_slots // 8)), np.uint8)
        _mark(sample.indices, once, twice)
        # Good and Turing: a value is new about as often as values are seen only once.
        shares = shares_of(count_absent(sample, len(features.fields), twice), once)
        seen = cls(once, dict(zip(columns, shares.round(4).tolist(), strict=False)), dates)
        return seen.with_slots(earlier.slots)

    def with_slots(self, more: Bits) -> "Seen":
        return replace(self, slots=self.slots | more) if len(more) == len(self.slots) else self

    def to_json(self) -> dict[str, Any]:
        return {
            "new_shares": self.new_shares,
            "dates": self.dates,
            "index_shares": list(self.index_shares.items()),
        }

    @classmethod
    def from_json(cls, document: dict[str, Any], slots: Bits) -> "Seen":
        return cls(
            slots.astype(np.uint8).reshape(-1),
            {name: float(share) for name, share in document["new_shares"].items()},
            {name: (float(first), float(last)) for name, (first, last) in document["dates"].items()},
            {int(index): float(share) for index, share in document["index_shares"]},
        )


def count_absent(rows: Rows, fields: int, slots: Bits) -> NDArray[np.int64]:
    """For each field: its entries whose slot's bit is not set, and all its entries."""
    counts = np.zeros((2, fields), np.int64)
    _count_absent(rows.indices, rows.fields, frozen(slots), counts)
    return counts


def shares_of(counts: NDArray[np.int64], taken: Bits) -> NDArray[np.float64]:
    """The shares that `count_absent` found, with the values that passed for known by falling into a `taken` slot."""
    some = taken[: 1 << 15]
    full = float(np.unpackbits(some).mean())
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


@bare_kernel
def _mark(indices: NDArray[np.uint32], once: Bits, twice: Bits) -> None:
    for at in range(len(indices)):
        byte, bit = _u(indices[at] >> 3), np.uint8(1 << (indices[at] & 7))
        if byte < len(once):
            twice[byte] |= once[byte] & bit
            once[byte] |= bit


@bare_kernel
def _count_absent(
    indices: NDArray[np.uint32], fields: NDArray[np.uint16], slots: Bits, counts: NDArray[np.int64]
) -> None:
    """Slots past the bits, which are those of curves and cycles, count for nothing."""
    width, turn = counts.shape[1], 0
    for at in range(len(indices)):
        own, byte = _u(fields[at] if len(fields) else turn), _u(indices[at] >> 3)
        turn = turn + 1 if turn + 1 < width else 0
        if byte < len(slots):
            counts[0, own] += 1 - (slots[byte] >> (indices[at] & 7) & 1)
            counts[1, own] += 1
