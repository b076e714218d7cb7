"""How data differs from a model's training data, and when that deserves a warning."""

import contextlib
import datetime
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.errors import DataError, listing, option, quoted
from fastsgd.core.rows import Rows
from fastsgd.model.fitted import Fitted
from fastsgd.model.seen import count_entries, count_filled, index_shares, shares_of
from fastsgd.model.sizes import FILLING, Counts, Sizes, has_emptied

_SPANS = 3  # of the training range, beyond which a date is far
_FAR_SHARE = 0.01
_LEAST_NEW = 10  # values, and rows
_SPELLED_OUT = 3
_PROBED_ROWS = 64  # of a chunk
_LEAST_EMPTY, _LEAST_SHIFTED = 50, 100  # rows


@dataclass(frozen=True)
class Novelties:
    """The counts of some rows. Those of several chunks or workers add up."""

    rows: int
    entries: NDArray[np.int64]  # by field: those that training never saw, and all
    filled: NDArray[np.int64]  # as `count_filled` gives them
    far: NDArray[np.int64]  # by date column
    numbers: Counts
    shift: int | None = None  # by which the first rows' sparse indices seem to be off, once judged

    def __add__(self, other: "Novelties") -> "Novelties":
        return Novelties(
            self.rows + other.rows,
            self.entries + other.entries,
            self.filled + other.filled,
            self.far + other.far,
            self.numbers + other.numbers,
            other.shift if self.shift is None else self.shift,
        )


class NoveltyCounter:
    """Counts what is new to a model in each chunk, and words the warnings that the total deserves."""

    def __init__(self, fitted: Fitted) -> None:
        features = self._features = fitted.features
        seen = self._seen = fitted.seen
        self._fitted, self._sizes = fitted, Sizes(features, fitted.scaling, seen.ranges)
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

    def count_nothing(self) -> Novelties:
        shapes = (2, self._fields), 1 + len(self._columns), len(self._dates), (5, self._seen.ranges.shape[1])
        entries, filled, far, numbers = (np.zeros(shape, np.int64) for shape in shapes)
        return Novelties(0, entries, filled, far, numbers)

    def count(
        self, rows: Rows, known: NDArray[np.bool_], texts: NDArray[np.int64] | None = None
    ) -> Novelties:
        """Count what is new in some rows. Any thread may call this.

        `known` is as in their `Scores`, and `texts` as `TextMargins` gives it if they leave the text to that.
        """
        found = replace(self.count_nothing(), rows=len(rows), numbers=self._sizes.count(rows))
        if self._fields:
            found.entries[:] = count_entries(rows, self._fields, rows.count_uses(), ~known)
            found.filled[:] = count_filled(self._features, rows, _PROBED_ROWS)
        if self._fields and texts is not None:
            first = len(self._features.categorical)
            found.entries[:, first : len(self._columns)] += texts[:2]
            found.filled[1 + first :] = texts[2] * found.filled[0] // max(len(rows), 1)
        for number, (at, low, high) in enumerate(self._dates.values()):
            found.far[number] = np.count_nonzero((rows.dense[:, at] < low) | (rows.dense[:, at] > high))
        return found

    def add_indices(self, found: Novelties, rows: Rows, source: str) -> Novelties:
        """Judge the indices of the first sparse rows."""
        if self._features.kind != "indexed" or found.shift is not None or not len(rows.indices):
            return found
        return replace(found, shift=find_shift(self._fitted, rows, source))

    def measure_unseen(self, found: Novelties) -> dict[str, float]:
        shares = (
            shares_of(found.entries, self._features, self._fitted.linear.slots).tolist()
            if self._columns
            else []
        )
        return dict(zip(self._columns, shares, strict=False))

    def list_warnings(self, found: Novelties, source: str) -> list[str]:
        empty = chain(self._sizes.find_empty(found.numbers, "training"), self._check_empty(found))
        rescaled = self._sizes.find_rescaled(found.numbers, "training")
        kinds = empty, self._check_new_values(found), rescaled, self._check_dates(found)
        return word_changes(self._fitted, source, kinds, found.shift)

    def _check_empty(self, found: Novelties) -> Iterator[tuple[str, str]]:
        probed, *counts = found.filled.tolist()
        for name, filled in zip(self._columns, counts, strict=True):
            if (usual := self._seen.filled.get(name)) is not None:
                if has_emptied(probed, filled, usual):
                    shares = f"{1 - filled / probed:.0%} of the values are missing, and {1 - usual:.0%}"
                    yield name, f"{shares} were in training. {FILLING}"
            elif not filled and found.rows >= _LEAST_EMPTY:  # Earlier formats have no record.
                commonest = (known for known in self._fitted.names.values() if known.startswith(f"{name}="))
                if next(commonest, None) != f"{name}=(missing)":
                    yield name, f"100% of the values are missing. {FILLING}"

    def _check_new_values(self, found: Novelties) -> Iterator[tuple[str, str]]:
        for (name, share), new, values in zip(
            self.measure_unseen(found).items(), *found.entries.tolist(), strict=False
        ):
            usual = self._seen.new_shares.get(name, 1)
            if min(new, found.rows) < _LEAST_NEW or usual > 0.8:
                continue
            # The values of one row, such as the words of a text, are not independent.
            chance = 4 * math.sqrt(max(usual, 0.01) * (1 - usual) / min(values, found.rows))
            if share > usual + max(0.1, min(2 * usual, 0.7 * (1 - usual)), chance):
                noun = "text features" if name in self._features.text else "values"
                yield (
                    name,
                    f"{share:.0%} of the {noun} are new to the model, far more than "
                    "its training data suggests, and count for nothing. Write them as they were in training, "
                    f"or train again; with {option('ignore', [name])} if they are ids that never come back.",
                )

    def _check_dates(self, found: Novelties) -> Iterator[tuple[str, str]]:
        for name, count in zip(self._dates, found.far.tolist(), strict=True):
            if count and count >= _FAR_SHARE * found.rows:
                first, last = map(_show_time, self._seen.dates[name])
                yield (
                    name,
                    f"{count / found.rows:.0%} of the dates are far outside those of "
                    f"training, {first} to {last}, and the model carries its trend on to them. Train with "
                    f"{option('calendar', [name])} or {option('ignore', [name])}, or on data from that time.",
                )


def find_shift(fitted: Fitted, rows: Rows, source: str) -> int:
    """Judge whether sparse rows are one column off, and refuse them if that is plain."""
    (count, shares), usual, shift = index_shares(rows), fitted.seen.index_shares, 0
    if usual:
        shift = _match_shares(usual, shares, min(count, 1000, fitted.training["rows"]))
        if shift and count >= _LEAST_SHIFTED:
            raise DataError(f"{source} cannot be right{_describe_shift(shift)}")
    elif count >= _LEAST_SHIFTED:  # Format 1 has no record.
        shift = int(fitted.linear.weights_at(np.zeros(1, np.uint32)).any()) - (0 in shares)
        shift = shift if max(shares) == fitted.features.slots - 1 + shift else 0
    return shift


def _match_shares(usual: dict[int, float], shares: dict[int, float], rows: int) -> int:
    """Find by how much the indices have moved, if at all, from shares that were counted on so many rows."""
    expected = np.array(list(usual.values()))
    stay, up, down = (np.square([shares.get(at + by, 0) for at in usual] - expected) for by in (0, 1, -1))
    shift, moved = (1, up) if up.sum() <= down.sum() else (-1, down)
    chance = np.maximum(np.abs(expected * (1 - expected)), 1 / rows) / rows
    # A shift moves two shares at least. One alone is a feature that has come or gone.
    fits = stay.sum() - stay.max() > 4 * (moved.sum() + chance.sum())
    # Nor is it a shift if the one-hot day or hour has moved on, while other features stay.
    agree, disagree = (
        np.count_nonzero(one > 4 * (other + chance)) for one, other in ((stay, moved), (moved, stay))
    )
    return shift if fits and 2 * disagree < agree else 0


def word_changes(
    fitted: Fitted, source: str, kinds: Iterable[Iterable[tuple[str | int, str]]], shift: int | None
) -> list[str]:
    """Give a message for each of the first few columns or slots with each kind of change, and name the others."""
    warned: set[str | int] = set()
    messages = []
    for kind in kinds:
        changes = {column: change for column, change in kind if column not in warned}
        warned.update(changes)
        for column in list(changes)[:_SPELLED_OUT]:
            subject = f"column {quoted(column)}" if isinstance(column, str) else fitted.name_slot(column)
            messages.append(f"{source}, {subject}: {changes[column]}")
        if others := list(changes)[_SPELLED_OUT:]:
            names = [column if isinstance(column, str) else fitted.name_slot(column) for column in others]
            messages[-1] += f" The like goes for {listing(names)}."
    return messages + ([f"{source}{_describe_shift(shift)}"] if shift else [])


def _describe_shift(shift: int) -> str:
    return (
        f": the sparse indices seem to be one {'higher' if shift > 0 else 'lower'} than in training, so each "
        "value meets its neighbour's weight. Index 1 of a libsvm file is column 1: give zero_based=True to "
        "scikit-learn's load_svmlight_file and dump_svmlight_file, or use one kind of source for both."
    )


def _show_time(seconds: float) -> str:
    with contextlib.suppress(OverflowError):
        return (datetime.datetime(1970, 1, 1) + datetime.timedelta(seconds=seconds)).isoformat(" ", "minutes")
    return f"{seconds:g} seconds"
