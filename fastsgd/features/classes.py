"""Which labels form which classes."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.errors import DataError, listing, option, quoted
from fastsgd.features.labels import Label, LabelIndex, match, ordered

MAX_CLASSES = 25_000
_PLAINLY_CLASSES = 1_000  # More labels than these may be an id's or a quantity's.


@dataclass(frozen=True)
class Classes:
    """The labels that training saw, in sorted order, and the positive one; None where each is a class."""

    labels: tuple[Label, ...]
    positive: Label | None

    @classmethod
    def of(cls, seen: Sequence[Label], positive: Label | None, where: str) -> "Classes":
        labels = ordered(seen)
        if positive is not None:
            positive = labels[find_positive(positive, labels, where)]
        if len(labels) < 2:
            raise DataError(
                f"{where} has only one class: every label is {listing(labels)}. "
                "Training needs rows of two classes; check the label column."
            )
        return cls(tuple(labels), labels[1] if positive is None and len(labels) == 2 else positive)

    @property
    def outputs(self) -> list[Label]:
        """The positive label of each weight vector."""
        return list(self.labels) if self.positive is None else [self.positive]

    @property
    def names(self) -> list[Label]:
        """The classes as predictions name them."""
        if self.positive is None:
            return list(self.labels)
        others = [label for label in self.labels if label != self.positive]
        return [others[0], self.positive] if len(others) == 1 else [False, True]

    @functools.cached_property
    def _index(self) -> LabelIndex:
        return LabelIndex(self.labels)

    def numbers(self, labels: Sequence[Label]) -> NDArray[np.int64]:
        """Give the class of each label, or -1 for one that training never saw."""
        places = np.array([(self._index.find_all(label) or [-1])[0] for label in labels], np.int64)
        if self.positive is None:
            return places
        return np.where(places < 0, -1, places == self.labels.index(self.positive))

    def object_to_ambiguous(self, label: Label, seen: Sequence[Label]) -> str | None:
        """Accept any label but one that could be either of two classes."""
        if len(places := self._index.find_all(label)) < 2:
            return None
        return (
            f"the label {quoted(label)} could be any of the classes {listing(self.labels[at] for at in places)}. "
            "Give the labels as text, written as in training."
        )

    def object_to_unknown(self, label: Label, seen: Sequence[Label]) -> str | None:
        if self._index.find(label) is not None:
            return self.object_to_ambiguous(label, seen)
        remedy = f"Correct it, or say which label of this data is positive with {option('positive')}."
        return f"the label {quoted(label)} is not one that the model knows ({listing(self.labels)}). " + (
            "Correct it, or leave such rows out." if self.positive is None else remedy
        )


def find_positive(positive: Label, labels: Sequence[Label], where: str) -> int:
    if (at := match(positive, labels)) is None:
        raise DataError(
            f"{where} has no label {quoted(positive)} for {option('positive').rstrip('=')}. "
            f"Its labels are {listing(ordered(labels))}."
        )
    return at


def doubt_classes(labels: Sequence[Label], counts: NDArray[Any]) -> str | None:
    """Say why labels with these counts of rows are an id or a quantity and not classes, if they are."""
    if len(labels) <= _PLAINLY_CLASSES:
        return None
    if counts.sum() < 2 * len(labels):
        return (
            f"its {int(counts.sum()):,} rows have {len(labels):,} different labels, too many to be classes. "
            "Is this column an id or a quantity?"
        )
    if any(isinstance(label, str) for label in labels):
        return None
    order = np.argsort(values := np.array(labels, np.float64))
    gaps, rows = np.log(np.diff(values[order]).clip(1)), np.log(counts[order][1:].clip(1))
    # A quantity thins out away from its usual values. So do classes numbered by size, which begin with the largest.
    thins_out = gaps.std() > 0 and rows.std() > 0 and np.corrcoef(gaps, rows)[0, 1] < -0.15
    if not thins_out or (values.min() in (0, 1) and counts[order[0]] == counts.max()):
        return None
    return (
        f"its {len(labels):,} labels are spread as a quantity's values are. Check the label column; "
        "if they are classes, give them as text."
    )


def object_to_none(label: Label, seen: Sequence[Label]) -> str | None:
    return None


def object_to_third(label: Label, seen: Sequence[Label]) -> str | None:
    if len(seen) < 2:
        return None
    return _object_to_fraction(label, seen) or (
        f"the label {quoted(label)} is a third class, after {listing(seen)}. Name the positive label with "
        f"{option('positive')}, or learn every class with {option('multiclass', 'softmax')} or "
        f"{option('multiclass', 'ovr')}."
    )


def object_to_many(label: Label, seen: Sequence[Label]) -> str | None:
    if len(seen) >= MAX_CLASSES:
        return f"there are over {MAX_CLASSES:,} labels, the limit on classes. Is this column an id or a quantity?"
    return _object_to_fraction(label, seen) if len(seen) >= 2 else None


def _object_to_fraction(label: Label, seen: Sequence[Label]) -> str | None:
    # Every label after the first two has been through this already.
    if all(not isinstance(other, float) or other.is_integer() for other in (label, *seen[:2])):
        return None
    return (
        f"the labels ({listing([*seen[:5], label])}, ...) look continuous, not like classes. "
        "Turn them into classes first, or check the label column."
    )
