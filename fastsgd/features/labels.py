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

MAX_LABELS = 50_000  # Codes have 16 bits.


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


class LabelIndex:
    """Finds a label among many: by its value, or else by its meaning, as `"1"` has with `1.0`."""

    def __init__(self, labels: Iterable[Label] = ()) -> None:
        self._by_value: dict[Label, int] = {}
        self._by_meaning: dict[Label, list[int]] = {}
        for at, label in enumerate(labels):
            self.add(label, at)

    def add(self, label: Label, at: int) -> None:
        self._by_value.setdefault(label, at)
        self._by_meaning.setdefault(_meaning(label), []).append(at)

    def find_all(self, label: Label) -> list[int]:
        return (
            [self._by_value[label]] if label in self._by_value else self._by_meaning.get(_meaning(label), [])
        )

    def find(self, label: Label) -> int | None:
        return next(iter(self.find_all(label)), None)


def match(label: Label, labels: Sequence[Label]) -> int | None:
    """Find one label among others, as `LabelIndex` does."""
    return labels.index(label) if label in labels else LabelIndex(labels).find(label)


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
    coded = column_of(labels.astype(np.float32) if labels.dtype == np.float16 else labels).dictionary_encode()
    return coded.dictionary.to_pylist(), values_of(coded.indices)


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
        self._index = LabelIndex(labels)

    def encode(
        self, labels: pa.Array | NDArray[Any], column: str | None, faults: RowFaults
    ) -> NDArray[np.uint16]:
        values, which = _distinct(labels, faults.origin.name)
        found = list(map(self._codes.get, values))
        if None in found:
            values = [
                value.decode(errors="replace") if isinstance(value, bytes) else value for value in values
            ]
            self._admit_new(values, which, column, faults)
            found = [self._codes.get(value, 0) for value in values]
        codes = np.array(found, np.uint16)
        if which.dtype == np.uint8 and len(codes) == 2:  # Arithmetic is several times as fast as a lookup.
            return which * (codes[1:] - codes[:1]) + codes[0]
        return codes[which]

    def _admit_new(
        self, values: list[Any], which: NDArray[Any], column: str | None, faults: RowFaults
    ) -> None:
        """Give codes in the order of the first good row that has each label."""
        new = [at for at, value in enumerate(values) if value not in self._codes]
        absent = [at for at in new if values[at] in (None, "") or values[at] != values[at]]
        infinite = [at for at in new if values[at] in (math.inf, -math.inf)]
        for wrong, problem in ((absent, "the label is missing"), (infinite, "the label is infinite")):
            if wrong:
                faults.flag(np.isin(which, wrong), lambda row, problem=problem: (problem, column))  # type: ignore[misc]
        first = _first_rows(which, len(values), faults.bad)
        for at in sorted((at for at in new if first[at] < len(which)), key=first.__getitem__):
            if (objection := self.admit(values[at])) is not None:
                raise faults.origin.error(int(first[at]), objection, column)

    def admit(self, label: Label) -> str | None:
        """Give a label a code, or say why not. One that a shard spells in another type joins its twin."""
        if label in self._codes:
            return None
        twin = self._index.find(label)
        if twin is not None and isinstance(label, str) != isinstance(self.labels[twin], str):
            self._codes[label] = twin
            return None
        if len(self.labels) >= MAX_LABELS:
            return f"the label {quoted(label)} is one of over {MAX_LABELS:,}. Is this column really a class?"
        if (objection := self._objection(label, self.labels)) is None:
            self._codes[label] = len(self.labels)
            self._index.add(label, len(self.labels))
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
