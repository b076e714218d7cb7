"""The usual size of each dense value, and the numbers that depart from it: in other units, missing, or 0."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.rows import Rows
from fastsgd.features.scaling.scaling import Scaling
from fastsgd.features.spec import Features

FILLING = "Check that the column is still being filled."
_MEASURED_ROWS = 1024
_PROBED_ROWS, _PROBED_VALUES = 256, 20_000  # of a chunk
_BY_CHANCE = 5  # rows

Counts = NDArray[np.int64]  # by dense value, the cells that are probed, too small, too large, missing, and 0


def measure_ranges(scaling: Scaling, sample: Rows, earlier: NDArray[np.float64]) -> NDArray[np.float64]:
    """Measure the ranges that `Seen` keeps, and widen them to `earlier` ones of the same columns."""
    values = _probe(scaling, sample, _MEASURED_ROWS)
    sizes, is_constant = np.abs(values.T, order="C"), np.fmin.reduce(values) == np.fmax.reduce(values)
    missing = np.isnan(sizes).mean(axis=1)
    sizes[sizes == 0] = np.nan
    sizes.sort()  # NaN sorts last.
    last = np.maximum(np.count_nonzero(~np.isnan(sizes), axis=1) - 1, 0)
    ranges = np.array([*sizes[np.arange(len(sizes)), [last // 20, last - last // 20]], missing], np.float64)
    # A few values among many rows tell of no range, and nor does one that is the same all day.
    ranges[:2, ((last < _BY_CHANCE) | is_constant) & (len(sample) > 20 * _BY_CHANCE)] = np.nan
    if earlier.shape == ranges.shape:
        for row, widest in enumerate([np.fmin, np.fmax, np.fmax]):
            ranges[row] = widest(ranges[row], earlier[row])
    return ranges


def pick_rows(rows: int, most: int) -> NDArray[np.int64]:
    """Pick some of so many. A fixed stride would keep in step with a periodic column."""
    golden = np.arange(most) * (5**0.5 / 2 + 0.5) % 1
    return np.arange(rows) if rows <= most else (golden * rows).astype(np.int64)


def has_emptied(probed: Any, filled: Any, usual: Any) -> Any:
    """Tell whether under half the `usual` share of the probed cells are filled, beyond chance."""
    return filled < usual * probed / 2 - _BY_CHANCE


def _probe(scaling: Scaling, rows: Rows, most: int) -> NDArray[Any]:
    """Give the dense values of some rows."""
    picks = pick_rows(len(rows), most)
    if not len(scaling.dense_slots):
        return np.asarray(rows.dense[picks])
    some = rows.take(picks)  # They get a dictionary of their own, since that of all rows may be huge.
    codes = np.arange(len(some.indices), dtype=np.uint32)
    return np.asarray(
        scaling.transform(replace(some, indices=codes, slots=some.slots_of(some.indices))).dense
    )


@dataclass(frozen=True)
class Sizes:
    """What a model knows of its dense values."""

    features: Features
    scaling: Scaling
    ranges: NDArray[np.float64]  # as in `Seen`

    def count(self, rows: Rows) -> Counts:
        small, large, _ = self.ranges
        if not len(small):
            return np.zeros((5, 0), np.int64)
        most = min(_PROBED_ROWS, max(_PROBED_VALUES // len(small), 4 * _BY_CHANCE))
        sizes = np.abs(_probe(self.scaling, rows, most))
        zeros = sizes == 0
        kinds = [np.ones_like(zeros), (sizes < small / 2) & ~zeros, sizes > 2 * large, np.isnan(sizes), zeros]
        return np.asarray(np.sum(kinds, axis=1, dtype=np.int64))

    def find_empty(self, counts: Counts, then: str) -> Iterator[tuple[str | int, str]]:
        """Give each column that has gone empty, by name or by slot, and a message. `then` is what it was filled in."""
        (probed, _, _, missing, zeros), (small, large, usual) = counts, self.ranges
        for column, at in self._find_columns(has_emptied(probed, probed - missing, 1 - usual)):
            share = missing[at] / probed[at]
            yield (
                column,
                f"{share:.0%} of the values are missing, and {usual[at]:.0%} were in {then}. {FILLING}",
            )
        # Zeros would have drawn the mean out of so narrow a range.
        lacked_zeros = (
            (large / 2 < small) & (small < large) & (small <= np.abs(self.scaling.mean[: len(small)]))
        )
        for column, at in self._find_columns(lacked_zeros & (zeros > probed / 2 + _BY_CHANCE)):
            share = zeros[at] / probed[at]
            yield (
                column,
                f"{share:.0%} of the values are 0, unlike in {then}, {self._describe(at)}. {FILLING}",
            )

    def find_rescaled(self, counts: Counts, then: str) -> Iterator[tuple[str | int, str]]:
        """Give likewise each column that seems to be in other units."""
        probed, smaller, larger, missing, zeros = counts
        is_odd = np.maximum(smaller, larger) > (probed - missing - zeros) / 2 + _BY_CHANCE
        for column, at in self._find_columns(is_odd):
            if column not in self.features.dates:
                yield (
                    column,
                    f"most values are far {'larger' if larger[at] > smaller[at] else 'smaller'} than in {then}, "
                    f"{self._describe(at)}. Give them in the units of {then}, or train a new model.",
                )

    def _describe(self, at: int) -> str:
        return f"where their usual size was {self.ranges[0, at]:.4g} to {self.ranges[1, at]:.4g}"

    def _find_columns(self, flags: NDArray[np.bool_]) -> Iterator[tuple[str | int, int]]:
        """Give each column of which most dense values are flagged, and the place of the first of them."""
        for name, length in self.features.numeric if flags.any() else ():
            own = flags[(start := self.features.dense_places[name]) :][: length or 1]
            if own.mean() > 0.5:
                yield name, start + int(own.argmax())
        for at in np.flatnonzero(flags[: len(self.scaling.dense_slots)]).tolist():
            yield int(self.scaling.dense_slots[at]), at
