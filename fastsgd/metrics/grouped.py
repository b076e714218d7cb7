"""A report for each value of a column, from the same pass as the overall one."""

import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from fastsgd.errors import DataError, listing, option
from fastsgd.metrics.binary import BinaryMetrics
from fastsgd.metrics.buffer import ScoreBuffer
from fastsgd.metrics.checks import ScoredRows, check_alike, check_length, check_rows
from fastsgd.metrics.limits import Limits, bins_for_each, most_tallies
from fastsgd.metrics.report import Report
from fastsgd.metrics.tally import Tally
from fastsgd.metrics.tally_builder import TallyBuilder

MAX_GROUPS = 1000
_STEP = 1 << 14  # Rows whose groups are decoded at once.


class GroupedMetrics:
    """Half the budget serves the overall report. The groups share the other half evenly.

    Rows of all groups wait in one buffer, and each group's bins are coarsened as more groups turn up.
    """

    def __init__(
        self,
        scores: str,
        budget_bytes: int,
        *,
        threshold: float | None = None,
        exact: bool = False,
        temp_dir: str | None = None,
    ) -> None:
        self._budget = int(budget_bytes) // 2
        self._overall = BinaryMetrics._within(
            scores, self._budget, threshold=threshold, exact=exact, temp_dir=temp_dir
        )
        self._settings = self._overall._settings
        self._numbers: dict[Any, int] = {}  # Each group's value, and its place in `_tallies`.
        self._tallies: tuple[Tally, ...] = ()
        self._clear_waiting()

    def update(
        self, y_true: ArrayLike, y_score: ArrayLike, sample_weight: ArrayLike | None, groups: pa.Array
    ) -> None:
        """Add rows, as `BinaryMetrics.update`. Rows whose group is null or NaN form the group `None`."""
        overall = self._overall
        rows, negative = check_rows(y_true, y_score, sample_weight, overall._builder.kind, overall._negative)
        check_length("the group column", groups, len(rows.scores))
        draft, step = self._draft(), min(_STEP, self._waiting.capacity)
        for start in range(0, len(groups), step):
            draft._add(rows.take(slice(start, start + step)), groups.slice(start, step))
        draft._overall._add(rows)
        draft._overall._negative = negative
        self.__dict__ = draft.__dict__

    def merge(self, other: "GroupedMetrics") -> Self:
        """Add all of `other`'s rows to this accumulator, and return it. `other` stays usable."""
        check_alike(self, other)
        self._settle()
        other._settle()
        draft = self._draft()
        theirs = dict(zip(draft._numbered(list(other._numbers)).tolist(), other._tallies, strict=True))
        builder = draft._builder()
        draft._tallies = tuple(
            builder.plus(tally, theirs.get(number, Tally())) for number, tally in enumerate(draft._tallies)
        )
        draft._overall.merge(other._overall)
        self.__dict__ = draft.__dict__
        return self

    def result(self) -> Report:
        """The overall report, whose `groups` are in sorted order with `None` last."""
        self._settle()
        report, builder = self._overall.result(), self._builder()
        self._tallies = tuple(builder.finished(tally) for tally in self._tallies)
        report.groups = {
            value: Report(self._tallies[self._numbers[value]], builder.kind, builder.threshold)
            for value in _in_order(list(self._numbers))
        }
        return report

    def __getstate__(self) -> dict[str, Any]:
        self._settle()
        return {name: value for name, value in self.__dict__.items() if not name.startswith("_waiting")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._clear_waiting()

    def _draft(self) -> Self:
        draft = type(self).__new__(type(self))
        draft.__dict__.update(
            self.__dict__, _overall=self._overall._draft(), _waiting=copy.copy(self._waiting)
        )
        return draft

    def _clear_waiting(self) -> None:
        # Half the usual rows: they are also sorted by group, and copied out a group at a time.
        self._waiting = ScoreBuffer(max(1, Limits.within(self._budget).waiting_rows // 2))
        self._waiting_groups = np.empty(self._waiting.capacity, np.uint16)

    def _builder(self) -> TallyBuilder:
        builder = self._overall._builder
        bins = bins_for_each(self._budget, len(self._tallies))
        return replace(builder, limits=replace(builder.limits, max_bins=bins))

    def _add(self, rows: ScoredRows, groups: pa.Array) -> None:
        values, codes = _encoded(groups)
        numbers = self._numbered(values)[codes]
        if not self._waiting.has_room_for(rows):
            self._settle()
        self._waiting_groups[self._waiting.count :][: len(numbers)] = numbers
        self._waiting.append(rows)

    def _numbered(self, values: list[Any]) -> np.ndarray:
        """The place of each value's tally, adding those that are new."""
        if new := [value for value in dict.fromkeys(values) if value not in self._numbers]:
            self._check_room([*self._numbers, *new])
            self._numbers = {value: number for number, value in enumerate([*self._numbers, *new])}
            self._tallies += (Tally(),) * len(new)
        return np.array([self._numbers[value] for value in values], np.uint16)

    def _check_room(self, values: list[Any]) -> None:
        most = min(MAX_GROUPS, most_tallies(self._budget))
        if len(values) > most:
            limit, remedy = "the limit", ""
            if len(values) <= MAX_GROUPS:
                limit, remedy = "all that fit in memory", f", or raise {option('memory')} to allow more"
            raise DataError(
                f"The {option('group_by')} column has more than {most:,} values, which is {limit}: "
                f"{listing(values[:3])}, and so on. Group by a column with fewer values{remedy}."
            )

    def _settle(self) -> None:
        if not self._waiting.count:
            return
        rows, numbers, builder = (
            self._waiting.rows(),
            self._waiting_groups[: self._waiting.count],
            self._builder(),
        )
        order = numbers.argsort(kind="stable")
        members = np.split(
            order, numbers[order].searchsorted(np.arange(1, len(self._tallies), dtype=np.uint16))
        )
        # Adding an empty tally brings a group with no new rows down to its smaller share.
        self._tallies = tuple(
            builder.with_rows(tally, rows.take(mine)) if len(mine) else builder.plus(tally, Tally())
            for tally, mine in zip(self._tallies, members, strict=True)
        )
        self._clear_waiting()


def _encoded(groups: pa.Array | pa.ChunkedArray) -> tuple[list[Any], np.ndarray]:
    """The distinct values that occur, and each row's position among them."""
    if isinstance(groups, pa.ChunkedArray):
        groups = groups.combine_chunks()
    if pa.types.is_dictionary(groups.type):
        used = groups.indices.dictionary_encode(null_encoding="encode")
        values, codes = _encoded(_comparable(groups.dictionary).take(used.dictionary))
        return values, codes[np.from_dlpack(used.indices).astype(np.intp)]
    if pa.types.is_null(groups.type):
        return [None], np.zeros(len(groups), np.intp)
    try:
        encoded = _comparable(groups).dictionary_encode(null_encoding="encode")
    except pa.ArrowNotImplementedError as error:
        raise DataError(
            f"The {option('group_by')} column has type {groups.type}. Group by a column of single values."
        ) from error
    values = [None if value != value else value for value in encoded.dictionary.to_pylist()]
    return values, np.from_dlpack(encoded.indices)


def _comparable(values: pa.Array) -> pa.Array:
    """The same values in a type that all of Arrow's kernels take."""
    plain = {pa.string_view(): pa.string(), pa.binary_view(): pa.binary(), pa.float16(): pa.float32()}
    return next((values.cast(to) for kind, to in plain.items() if values.type == kind), values)


def _in_order(values: list[Any]) -> list[Any]:
    present = [value for value in values if value is not None]
    try:
        present.sort()
    except TypeError:
        present.sort(key=repr)
    return present + [None] * (len(values) - len(present))
