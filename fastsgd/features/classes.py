"""Which labels form which classes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.errors import DataError, listing, option, quoted
from fastsgd.features.labels import Label, match, ordered

MAX_CLASSES = 1000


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

    def numbers(self, labels: Sequence[Label]) -> NDArray[np.int64]:
        """The class of each of these labels, all of which are known."""
        known = [match(label, self.labels) or 0 for label in labels]
        return np.array(
            known if self.positive is None else [self.labels[at] == self.positive for at in known], np.int64
        )

    def object_to_unknown(self, label: Label, seen: Sequence[Label]) -> str | None:
        if match(label, self.labels) is not None:
            return None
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


def object_to_none(label: Label, seen: Sequence[Label]) -> str | None:
    return None


def object_to_third(label: Label, seen: Sequence[Label]) -> str | None:
    if len(seen) < 2:
        return None
    return _object_to_fraction(label, seen) or (
        f"the label {quoted(label)} is a third class, after {listing(seen)}. Name the positive label with "
        f"{option('positive')}, or learn every class with {option('multiclass', 'ovr')}."
    )


def object_to_many(label: Label, seen: Sequence[Label]) -> str | None:
    if len(seen) >= MAX_CLASSES:
        return f"there are over {MAX_CLASSES:,} labels, the limit on classes. Is this column an id or a quantity?"
    return _object_to_fraction(label, seen) if len(seen) >= 2 else None


def _object_to_fraction(label: Label, seen: Sequence[Label]) -> str | None:
    # Every label after the first two has been through this already.
    if all(not isinstance(each, float) or each.is_integer() for each in (label, *seen[:2])):
        return None
    return (
        f"the labels ({listing([*seen[:5], label])}, ...) look continuous, not like classes. "
        "Turn them into classes first, or check the label column."
    )
