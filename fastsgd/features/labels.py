"""Labels of any type as small codes, and the rules for which label is which class."""

import contextlib
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fastsgd.core.errors import DataError, quoted
from fastsgd.core.jit import bare_kernel
from fastsgd.core.rows import frozen
from fastsgd.features.faults import RowFaults
from fastsgd.features.numbers import as_floats, decoded
from fastsgd.io.columns import column_of, values_of
from fastsgd.io.kinds import kind_of

Label = bool | int | float | str
# Given a new label and those already seen, why it cannot be accepted, if it cannot.
Objection = Callable[[Label, Sequence[Label]], str | None]

MAX_LABELS = 10_000


def _meaning(label: Label) -> Label:
    """What a label stands for, whichever type a file or a shell gave it."""
    if not isinstance(label, str):
        return label
    text = label.strip()
    if text.casefold() in ("true", "false"):
        return text.casefold() == "true"
    for parse in (int, float):
        with contextlib.suppress(ValueError):
            if math.isfinite(number := parse(text)):
                return number
    return text


def match(label: Label, labels: Sequence[Label]) -> int | None:
    """Where `label` is among `labels`: the same value, or else the same meaning, as `"1"` has with `1.0`."""
    if label in labels:
        return labels.index(label)
    meaning = _meaning(label)
    return next((at for at, other in enumerate(labels) if _meaning(other) == meaning), None)


def ordered(labels: Iterable[Label]) -> list[Label]:
    return sorted(labels, key=lambda label: (isinstance(label, str), label))


def _distinct(labels: pa.Array | NDArray[Any], where: str) -> tuple[list[Any], NDArray[Any]]:
    """The different values, with None or NaN for a missing one, and which of them each row has."""
    if isinstance(labels, np.ndarray) and labels.dtype.kind not in "biuf":
        try:
            labels = column_of(labels)
        except pa.ArrowException as error:
            raise DataError(
                f"{where}: the labels are of mixed types ({error}). Give them one type."
            ) from error
    if isinstance(labels, pa.Array):
        kind, labels = kind_of(labels.type), decoded(labels)
        number = pa.types.is_integer(labels.type) or pa.types.is_floating(labels.type)
        if kind not in ("number", "string", "null") or pa.types.is_temporal(labels.type):
            raise DataError(f"{where}: labels must be numbers, booleans or text, not {labels.type}.")
        if not number or labels.null_count:
            labels = labels.cast(pa.float64()) if pa.types.is_decimal(labels.type) else labels
            coded = labels.dictionary_encode(null_encoding="encode")
            return coded.dictionary.to_pylist(), values_of(coded.indices)
        labels = values_of(labels)
    if len(labels) and labels.itemsize <= 8:
        differs = np.empty(len(labels), np.uint8)
        if (other := _other_value(frozen(labels).view(f"u{labels.itemsize}"), differs)) >= 0:
            return labels[[0, other] if other else [0]].tolist(), differs
    values, which = np.unique(labels, return_inverse=True)
    return values.tolist(), which


@bare_kernel
def _other_value(bits: NDArray[Any], differs: NDArray[np.uint8]) -> int:
    """Mark the rows that differ from the first, and return one of them: 0 if there is none, -1 if they vary."""
    other = 0
    for at in range(len(bits)):
        if bits[at] != bits[0]:
            other = at
            break
    first, second, strays = bits[0], bits[other], False
    for at in range(len(bits)):
        differs[at] = bits[at] != first
        strays |= (bits[at] != first) & (bits[at] != second)
    return -1 if strays else other


def _first_rows(which: NDArray[Any], count: int, bad: NDArray[np.bool_] | None) -> NDArray[np.int64]:
    """The first good row that has each value, or the number of rows if none has."""
    first = np.full(count, len(which))
    for start in range(0, len(which), 1 << 16):  # Labels nearly always all show in the first stretch.
        good = np.arange(start, min(len(which), start + (1 << 16)))
        good = good if bad is None else good[~bad[good]]
        np.minimum.at(first, which[good], good)
        if first.max() < len(which):
            break
    return first


class LabelEncoder:
    """The labels seen so far. A label's code is its place in `labels`."""

    def __init__(self, objection: Objection, labels: Sequence[Label] = ()) -> None:
        self.labels = list(labels)
        self._objection = objection
        self._codes = {label: code for code, label in enumerate(labels)}

    def encode(
        self, labels: pa.Array | NDArray[Any], column: str | None, faults: RowFaults
    ) -> NDArray[np.uint16]:
        origin = faults.origin
        values, which = _distinct(labels, origin.name)
        values = [value.decode(errors="replace") if isinstance(value, bytes) else value for value in values]
        absent = np.array([value in (None, "") or value != value for value in values], bool)
        infinite = np.array([value in (math.inf, -math.inf) for value in values], bool)
        for wrong, problem in ((absent, "the label is missing"), (infinite, "the label is infinite")):
            if wrong.any():
                faults.flag(wrong[which], lambda row, problem=problem: (problem, column))  # type: ignore[misc]
        new = [at for at, value in enumerate(values) if value not in self._codes]
        if new:
            first = _first_rows(which, len(values), faults.bad)
            for at in sorted((at for at in new if first[at] < len(which)), key=first.__getitem__):
                if (objection := self.admit(values[at])) is not None:
                    raise origin.error(int(first[at]), objection, column)
        codes = np.array([self._codes.get(value, 0) for value in values], np.uint16)
        if which.dtype == np.uint8 and len(codes) == 2:  # Arithmetic is several times as fast as a lookup.
            return which * (codes[1:] - codes[:1]) + codes[0]
        return codes[which]

    def admit(self, label: Label) -> str | None:
        """Give a label a code, or say why not. One that a shard spells in another type joins its twin."""
        if label in self._codes:
            return None
        twin = match(label, self.labels) if len(self.labels) < 100 else None
        if twin is not None and isinstance(label, str) != isinstance(self.labels[twin], str):
            self._codes[label] = twin
            return None
        if len(self.labels) >= MAX_LABELS:
            return f"the label {quoted(label)} is one of over {MAX_LABELS:,}. Is this column really a class?"
        if (objection := self._objection(label, self.labels)) is None:
            self._codes[label] = len(self.labels)
            self.labels.append(label)
        return objection

    def code(self, label: Label) -> int:
        return self._codes[label]


def encode_weights(
    weights: pa.Array | NDArray[Any], column: str | None, faults: RowFaults
) -> NDArray[np.float64]:
    if isinstance(weights, np.ndarray) and weights.dtype.kind not in "biuf":
        weights = column_of(weights)
    if isinstance(weights, pa.Array):
        weights = as_floats(weights, column or "weight", faults)
    values = np.asarray(weights, np.float64)

    def describe(row: int) -> tuple[str, str | None]:
        fault = "missing" if np.isnan(values[row]) else "negative" if values[row] < 0 else "infinite"
        return f"the weight is {fault} ({values[row]:g}); it must be a finite number, 0 or more", column

    faults.flag(~((values >= 0) & (values < np.inf)), describe)
    return np.empty(0) if (values == 1).all() else values
