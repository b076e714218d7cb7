"""How data that is being scored differs from the training data, and when that deserves a warning."""

import contextlib
import datetime
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.errors import DataError, listing, option, quoted
from fastsgd.core.rows import Rows
from fastsgd.features.hashing import hash_bytes, salt
from fastsgd.model.fitted import Fitted
from fastsgd.model.seen import count_entries, index_shares, shares_of

_SPANS = 3  # of the training range, beyond which a date is far
_FAR_SHARE = 0.01
_LEAST_NEW = 10  # values, and rows
_SPELLED_OUT = 3
_PROBED_ROWS, _PROBED_VALUES = 256, 20_000  # of a chunk, in which the sizes of numbers are judged
_BY_CHANCE = 5  # rows
_LEAST_EMPTY, _LEAST_SHIFTED = 50, 100  # rows


@dataclass(frozen=True)
class Novelties:
    """The counts of some rows. Those of several chunks or workers add up."""

    rows: int
    entries: NDArray[
        np.int64
    ]  # by field: those that training never saw, all, and those of a missing category
    far: NDArray[np.int64]  # by date column
    probed: int  # the rows that `numbers` counts
    numbers: NDArray[np.int64]  # by dense value: those that are too small, too large, missing, and 0
    shift: int | None = None  # by which the first rows' sparse indices seem to be off, once judged

    def __add__(self, other: "Novelties") -> "Novelties":
        return Novelties(
            self.rows + other.rows,
            self.entries + other.entries,
            self.far + other.far,
            self.probed + other.probed,
            self.numbers + other.numbers,
            other.shift if self.shift is None else self.shift,
        )


class NoveltyCounter:
    """Counts what is new to a model in each chunk, and words the warnings that the total deserves."""

    def __init__(self, fitted: Fitted) -> None:
        features = self._features = fitted.features
        seen = self._seen = fitted.seen
        self._linear, self._names = fitted.linear, fitted.names
        self._columns = (*features.categorical, *features.text)
        self._fields = len(features.fields) if self._columns else 0
        # Fields past the categories get a slot that no row has.
        self._missing_slots = np.full(self._fields, -1)
        for at, name in enumerate(features.categorical):
            self._missing_slots[at] = hash_bytes(b"", salt(name)) % features.hashed_slots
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
        self._uses_zero = features.kind == "indexed" and bool(
            fitted.linear.sparse[:, fitted.linear.slots == 0].any()
        )

    def count_nothing(self) -> Novelties:
        shapes = (3, self._fields), len(self._dates), (4, self._seen.ranges.shape[1])
        entries, far, numbers = (np.zeros(shape, np.int64) for shape in shapes)
        return Novelties(0, entries, far, 0, numbers)

    def count(self, rows: Rows, known: NDArray[np.bool_]) -> Novelties:
        """Count what is new in some rows, with `known` as in their `Scores`. Any thread may call this."""
        found = replace(self.count_nothing(), rows=len(rows))
        if self._fields:
            uses, missing = rows.count_uses(), rows.slots == self._missing_slots[rows.fields]
            found.entries[:2] = count_entries(rows, self._fields, uses, ~known)
            found.entries[2] = np.bincount(rows.fields[missing], uses[missing], self._fields)
        if width := found.numbers.shape[1]:
            most = min(_PROBED_ROWS, max(_PROBED_VALUES // width, 4 * _BY_CHANCE))
            sizes, (small, large, _) = np.abs(rows.dense[_pick_rows(len(rows), most)]), self._seen.ranges
            zeros = sizes == 0
            np.sum(
                [(sizes < small / 2) & ~zeros, sizes > 2 * large, np.isnan(sizes), zeros],
                1,
                out=found.numbers,
            )
            found = replace(found, probed=len(sizes))
        for number, (at, low, high) in enumerate(self._dates.values()):
            found.far[number] = np.count_nonzero((rows.dense[:, at] < low) | (rows.dense[:, at] > high))
        return found

    def add_indices(self, found: Novelties, rows: Rows) -> Novelties:
        """Judge whether the first sparse rows are one column off, and refuse them if that is plain."""
        if self._features.kind != "indexed" or found.shift is not None or not len(rows.indices):
            return found
        (count, shares), usual, shift = index_shares(rows), self._seen.index_shares, 0
        if usual:
            misfit = {
                by: sum((shares.get(at + by, 0) - share) ** 2 for at, share in usual.items())
                for by in (0, 1, -1)
            }
            chance = sum(abs(share * (1 - share)) for share in usual.values()) / min(count, 1000)
            best = min(misfit, key=misfit.__getitem__)
            shift = best if misfit[0] > 4 * misfit[best] + 4 * chance else 0
            if shift and count >= _LEAST_SHIFTED:
                raise DataError(f"The data to score cannot be right{_describe_shift(shift)}")
        elif count >= _LEAST_SHIFTED and self._uses_zero != (0 in shares):  # Format 1 has no record.
            shift = 1 if self._uses_zero else -1
            shift = shift if max(shares) == self._features.slots - 1 + shift else 0
        return replace(found, shift=shift)

    def measure_unseen(self, found: Novelties) -> dict[str, float]:
        shares = (
            shares_of(found.entries, self._features, self._linear.slots).tolist() if self._columns else []
        )
        return dict(zip(self._columns, shares, strict=False))

    def list_warnings(self, found: Novelties, source: str) -> list[str]:
        """Give a message for each of the first few columns with each kind of change, and name the others."""
        warned: set[str] = set()
        messages = []
        for check in self._check_empty, self._check_new_values, self._check_sizes, self._check_dates:
            changes = {name: change for name, change in check(found) if name not in warned}
            warned.update(changes)
            messages += [f", column {quoted(name)}: {changes[name]}" for name in list(changes)[:_SPELLED_OUT]]
            if others := list(changes)[_SPELLED_OUT:]:
                messages[-1] += f" The like goes for {listing(others)}."
        if found.shift:
            messages.append(_describe_shift(found.shift))
        return [f"{source}{message}" for message in messages]

    def _find_columns(self, flags: NDArray[np.bool_]) -> Iterator[tuple[str, int]]:
        """Give each numeric column of which most dense values are flagged, and the place of the first of them."""
        for name, length in self._features.numeric if flags.any() else ():
            own = flags[(start := self._features.dense_places[name]) :][: length or 1]
            if own.mean() > 0.5:
                yield name, start + int(own.argmax())

    def _check_empty(self, found: Novelties) -> Iterator[tuple[str, str]]:
        advice = "Check that the column is still being filled."
        missing, usual = found.numbers[2], self._seen.ranges[2]
        for name, at in self._find_columns(
            found.probed - missing < (1 - usual) * found.probed / 2 - _BY_CHANCE
        ):
            share = missing[at] / found.probed
            yield (
                name,
                f"{share:.0%} of the values are missing, and {usual[at]:.0%} were in training. {advice}",
            )
        for name, (_, entries, absent) in zip(self._columns, found.entries.T.tolist(), strict=False):
            if entries == absent and found.rows >= _LEAST_EMPTY:
                commonest = (known for known in self._names.values() if known.startswith(f"{name}="))
                if next(commonest, None) != f"{name}=(missing)":
                    yield name, f"100% of the values are missing. {advice}"

    def _check_sizes(self, found: Novelties) -> Iterator[tuple[str, str]]:
        smaller, larger, missing, zeros = found.numbers
        values, (small, large, _) = found.probed - missing - zeros, self._seen.ranges
        for name, at in self._find_columns(np.maximum(smaller, larger) > values / 2 + _BY_CHANCE):
            if name not in self._features.dates:
                how = "larger" if larger[at] > smaller[at] else "smaller"
                yield (
                    name,
                    f"most values are far {how} than in training, where their usual size was {small[at]:.4g} to "
                    f"{large[at]:.4g}. Give them in the units of training, or train again.",
                )

    def _check_new_values(self, found: Novelties) -> Iterator[tuple[str, str]]:
        for (name, share), new, values in zip(
            self.measure_unseen(found).items(), *found.entries[:2].tolist(), strict=False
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
                    "or train again.",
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


def _pick_rows(rows: int, most: int) -> NDArray[np.int64]:
    """Spread picks by the golden ratio, since a fixed stride would keep in step with a periodic column."""
    return (
        np.arange(rows)
        if rows <= most
        else (np.arange(most) * (5**0.5 / 2 + 0.5) % 1 * rows).astype(np.int64)
    )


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
