"""A tally for each group of rows."""

import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np

from fastsgd.core.errors import DataError, listing, option
from fastsgd.metrics.checks import ScoredRows
from fastsgd.metrics.group_keys import GroupColumns, encoded_keys, in_order
from fastsgd.metrics.limits import bins_for_each, most_tallies
from fastsgd.metrics.report import Report
from fastsgd.metrics.tally import Tally
from fastsgd.metrics.tally_builder import ScoreBuffer, TallyBuilder

MAX_GROUPS = 10_000
_STEP = 1 << 16  # Rows whose groups are decoded at once.


class GroupTallies:
    """The groups share `budget` evenly.

    Rows of all groups wait in one buffer, and each group's bins are coarsened as more groups turn up.
    """

    def __init__(self, builder: TallyBuilder, budget: int) -> None:
        self._overall_builder, self._budget = builder, budget
        self._numbers: dict[Any, int] = {}  # Each group's key, and its place in `_tallies`.
        self._tallies: tuple[Tally, ...] = ()
        self._clear_waiting()

    def with_rows(self, rows: ScoredRows, columns: GroupColumns) -> Self:
        """A replacement for these tallies, which stay as they were if there is an error."""
        draft, step = self._draft(), min(_STEP, self._waiting.capacity)
        for start in range(0, len(rows.scores), step):
            draft._add(
                rows.take(slice(start, start + step)), [column.slice(start, step) for column in columns]
            )
        return draft

    def plus(self, other: "GroupTallies") -> Self:
        self.settle()
        other.settle()
        draft = self._draft()
        theirs = dict(zip(draft._numbered(list(other._numbers)).tolist(), other._tallies, strict=True))
        builder = draft._builder()
        draft._tallies = tuple(
            builder.plus(tally, theirs.get(number, Tally())) for number, tally in enumerate(draft._tallies)
        )
        return draft

    def reports(self) -> dict[Any, Report]:
        self.settle()
        builder = self._builder()
        self._tallies = tuple(builder.finished(tally) for tally in self._tallies)
        return {
            key: Report(self._tallies[self._numbers[key]], builder.kind, builder.threshold)
            for key in in_order(self._numbers)
        }

    def settle(self) -> None:
        if not self._waiting.count:
            return
        rows, builder = self._waiting.rows(), self._builder()
        numbers = self._waiting_groups[: self._waiting.count]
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

    def __getstate__(self) -> dict[str, Any]:
        self.settle()
        return {name: value for name, value in self.__dict__.items() if not name.startswith("_waiting")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._clear_waiting()

    def _draft(self) -> Self:
        draft = type(self).__new__(type(self))
        draft.__dict__.update(self.__dict__, _waiting=copy.copy(self._waiting))
        return draft

    def _clear_waiting(self) -> None:
        # Half the usual rows: they are also sorted by group, and copied out a group at a time.
        self._waiting = ScoreBuffer(max(1, self._overall_builder.limits.waiting_rows // 2))
        self._waiting_groups = np.empty(self._waiting.capacity, np.uint16)

    def _builder(self) -> TallyBuilder:
        limits = self._overall_builder.limits
        bins = min(limits.max_bins, bins_for_each(self._budget, len(self._tallies)))
        return replace(self._overall_builder, limits=replace(limits, max_bins=bins))

    def _add(self, rows: ScoredRows, columns: GroupColumns) -> None:
        keys, codes = encoded_keys(columns)
        numbers = self._numbered(keys)[codes]
        if not self._waiting.has_room_for(rows):
            self.settle()
        self._waiting_groups[self._waiting.count :][: len(numbers)] = numbers
        self._waiting.append(rows)

    def _numbered(self, keys: list[Any]) -> np.ndarray:
        """The place of each key's tally, adding those that are new."""
        if new := [key for key in dict.fromkeys(keys) if key not in self._numbers]:
            self._check_room([*self._numbers, *new])
            self._numbers = {key: number for number, key in enumerate([*self._numbers, *new])}
            self._tallies += (Tally(),) * len(new)
        return np.array([self._numbers[key] for key in keys], np.uint16)

    def _check_room(self, keys: list[Any]) -> None:
        most = min(MAX_GROUPS, most_tallies(self._budget))
        if len(keys) > most:
            limit, remedy = "the limit", ""
            if most < MAX_GROUPS:
                limit = "all that fit in memory"
                remedy = f", or raise {option('memory')} to allow up to {MAX_GROUPS:,}"
            raise DataError(
                f"The groups have more than {most:,} values, which is {limit}: "
                f"{listing(keys[:3])}, and so on. Group by a column with fewer values{remedy}."
            )
