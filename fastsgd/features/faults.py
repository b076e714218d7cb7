"""What happens to a bad row: an error that names it, or a mark to skip it."""

import contextlib
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.errors import option
from fastsgd.io.base import Origin

# Given a row, what is wrong with it, and in which column if in one.
Describe = Callable[[int], tuple[str, str | None]]


class RowFaults:
    """The bad rows of one chunk."""

    def __init__(self, origin: Origin, skip: bool) -> None:
        self.origin, self._skip = origin, skip
        self.bad: NDArray[np.bool_] | None = None
        self.first: str | None = None

    @property
    def count(self) -> int:
        return 0 if self.bad is None else int(self.bad.sum())

    @contextlib.contextmanager
    def located(self, origin: Origin) -> Iterator[None]:
        """Meanwhile, messages name this origin, as that of separate labels."""
        own, self.origin = self.origin, origin
        try:
            yield
        finally:
            self.origin = own

    def flag(self, bad: NDArray[np.bool_], describe: Describe) -> None:
        if not bad.any():
            return
        row = int(bad.argmax())
        problem, column = describe(row)
        if not self._skip:
            remedy = f"Correct it, or drop such rows with {option('on_bad_row', 'skip')}."
            raise self.origin.error(row, f"{problem}. {remedy}", column)
        self.mark(bad, f"{self.origin.place(row, column)}: {problem}.")

    def mark(self, bad: NDArray[np.bool_], first: str) -> None:
        self.bad = bad if self.bad is None else self.bad | bad
        self.first = self.first or first
