"""How data that is being scored differs from the training data, and when that deserves a warning."""

import contextlib
import datetime
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.errors import listing, option, quoted
from fastsgd.core.rows import Rows
from fastsgd.model.fitted import Fitted
from fastsgd.model.seen import count_entries, index_shares, shares_of

_SPANS = 3  # of the training range, beyond which a date is far
_FAR_SHARE = 0.01
_LEAST_NEW = 10  # values
_SPELLED_OUT = 3


@dataclass(frozen=True)
class Novelties:
    """The counts of some rows. Those of several chunks or workers add up."""

    rows: int
    unseen: NDArray[np.int64]  # by field: the values that training never saw, and all values
    far: NDArray[np.int64]  # by date column
    indices: tuple[int, dict[int, float]] | None = None  # `index_shares` of the first rows

    def __add__(self, other: "Novelties") -> "Novelties":
        return Novelties(
            self.rows + other.rows,
            self.unseen + other.unseen,
            self.far + other.far,
            self.indices or other.indices,
        )


class Lookout:
    def __init__(self, fitted: Fitted) -> None:
        features = self._features = fitted.features
        seen = self._seen = fitted.seen
        self._linear = fitted.linear
        self._columns = (*features.categorical, *features.text)
        self._fields = len(features.fields) if self._columns else 0
        flat = {curve.column for curve in features.curves}
        self._dates = {
            name: (
                features.dense_places[name],
                first - _SPANS * (last - first),
                last + _SPANS * (last - first),
            )
            for name, (first, last) in seen.dates.items()
            if first < last and name in features.dense_places and name not in flat
        }
        self._uses_zero = features.kind == "indexed" and bool(fitted.linear.sparse[:, :1].any())

    def nothing(self) -> Novelties:
        return Novelties(0, np.zeros((2, self._fields), np.int64), np.zeros(len(self._dates), np.int64))

    def count(self, rows: Rows) -> Novelties:
        """Any thread may call this."""
        found = replace(self.nothing(), rows=len(rows))
        if self._fields:
            found.unseen[:] = count_entries(
                rows, self._fields, rows.count_uses(), ~self._linear.knows(rows.slots)
            )
        for number, (at, low, high) in enumerate(self._dates.values()):
            found.far[number] = np.count_nonzero((rows.dense[:, at] < low) | (rows.dense[:, at] > high))
        return found

    def with_indices(self, found: Novelties, rows: Rows) -> Novelties:
        wanted = self._features.kind == "indexed" and found.indices is None and len(rows.indices)
        return replace(found, indices=index_shares(rows)) if wanted else found

    def unseen(self, found: Novelties) -> dict[str, float]:
        shares = shares_of(found.unseen, self._features, self._linear.slots).tolist() if self._columns else []
        return dict(zip(self._columns, shares, strict=False))

    def warnings(self, found: Novelties, source: str) -> list[str]:
        new = list(self._new_values(found))
        said = [message for _, message in new[:_SPELLED_OUT]]
        if others := [name for name, _ in new[_SPELLED_OUT:]]:
            said[-1] += f" The like goes for {listing(others)}."
        return [f"{source}{message}" for message in (*said, *self._far_dates(found), *self._shift(found))]

    def _new_values(self, found: Novelties) -> Iterator[tuple[str, str]]:
        for (name, share), new, values in zip(
            self.unseen(found).items(), *found.unseen.tolist(), strict=False
        ):
            if (usual := self._seen.new_shares.get(name)) is None or new < _LEAST_NEW or usual > 0.8:
                continue
            # The values of one row, such as the words of a text, are not independent.
            chance = 4 * math.sqrt(max(usual, 0.01) * (1 - usual) / min(values, found.rows))
            if share > usual + max(0.1, min(2 * usual, 0.7 * (1 - usual)), chance):
                noun = "words" if name in self._features.text else "values"
                yield (
                    name,
                    f", column {quoted(name)}: {share:.0%} of the {noun} are new to the model, far more than "
                    "its training data suggests, and count for nothing. Write them as they were in training, "
                    "or train again.",
                )

    def _far_dates(self, found: Novelties) -> Iterator[str]:
        for name, count in zip(self._dates, found.far.tolist(), strict=True):
            if count and count >= _FAR_SHARE * found.rows:
                first, last = map(_shown, self._seen.dates[name])
                yield (
                    f", column {quoted(name)}: {count / found.rows:.0%} of the dates are far outside those of "
                    f"training, {first} to {last}, and the model carries its trend on to them. Train with "
                    f"{option('calendar', [name])} or {option('ignore', [name])}, or on data from that time."
                )

    def _shift(self, found: Novelties) -> Iterator[str]:
        if found.indices is None:
            return
        (rows, shares), usual, slots = found.indices, self._seen.index_shares, self._features.slots
        shift = 0
        if usual:
            misfit = {
                by: sum((shares.get(at + by, 0) - each) ** 2 for at, each in usual.items())
                for by in (0, 1, -1)
            }
            chance = sum(abs(each * (1 - each)) for each in usual.values()) / min(rows, 1000)
            best = min(misfit, key=misfit.__getitem__)
            shift = best if misfit[0] > 4 * misfit[best] + 4 * chance else 0
        elif rows >= 100 and self._uses_zero != (0 in shares):
            shift = 1 if self._uses_zero else -1
            shift = shift if max(shares) == slots - 1 + shift else 0
        if shift:
            yield (
                f": the sparse indices seem to be one {'higher' if shift > 0 else 'lower'} than in training, so each "
                "value meets its neighbour's weight. Index 1 of a libsvm file is column 1: give zero_based=True to "
                "scikit-learn's load_svmlight_file and dump_svmlight_file, or use one kind of source for both."
            )


def _shown(seconds: float) -> str:
    with contextlib.suppress(OverflowError):
        return (datetime.datetime(1970, 1, 1) + datetime.timedelta(seconds=seconds)).isoformat(" ", "minutes")
    return f"{seconds:g} seconds"
