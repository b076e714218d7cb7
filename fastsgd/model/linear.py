"""The weights that score rows, in the units of the raw features."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastsgd.core.jit import bare_kernel
from fastsgd.core.rows import Rows, frozen, look_up
from fastsgd.model.margins import dense_margins
from fastsgd.model.sorted_slots import SortedSlots

_u = np.uint64  # An unsigned index spares Numba's test for a negative one.
Floats = NDArray[np.float64]


class Scores(NamedTuple):
    margins: Floats  # (rows, outputs)
    missing: int
    unseen: int  # sparse indices beyond those of training
    known: NDArray[np.bool_]  # for each entry of the rows' dictionary, whether training met its slot


@dataclass(frozen=True)
class Linear:
    """margin = offset + (value - centre) . numeric + is_missing . indicator + sparse values . sparse

    A missing value counts as `fill`. Subtracting the centre first keeps the digits of a column such as a
    timestamp. The weights have a row for each output.
    """

    centre: Floats
    fill: Floats
    numeric: Floats
    indicator: Floats
    sparse: Floats  # with a column for each of `slots`
    offset: Floats
    # Ascending: those that training met; or every one, for sparse rows that bring their own indices.
    slots: NDArray[np.uint32]

    @property
    def intercept(self) -> Floats:
        return self.offset - self.numeric @ self.centre

    @property
    def is_finite(self) -> bool:
        return all(
            np.isfinite(part).all() for part in (self.numeric, self.indicator, self.sparse, self.offset)
        )

    def weights_at(self, slots: ArrayLike) -> Floats:
        """Give a column of weights for each of these slots, with 0 for one that is not in use."""
        places = self.index.find(np.asarray(slots, np.uint32))
        if not self.sparse.size:
            return np.zeros((len(self.offset), len(places)))
        found = self.sparse.take(places, axis=1).astype(np.float64, copy=False)
        found[:, places < 0] = 0
        return found

    def knows(self, slots: NDArray[np.uint32]) -> NDArray[np.bool_]:
        """Tell which of these slots training met."""
        return self.index.find(slots) >= 0

    @functools.cached_property
    def index(self) -> SortedSlots:
        return SortedSlots(self.slots)

    @functools.cached_property
    def by_slot(self) -> Floats:
        """A slot's weights lie side by side, so that one look-up serves every class."""
        return frozen(self.sparse.T)

    def __reduce__(self) -> tuple[Any, ...]:
        return Linear, tuple(getattr(self, name) for name in self.__dataclass_fields__)

    def score(self, rows: Rows) -> Scores:
        margins, missing = dense_margins(
            rows.dense, self.centre, self.fill, self.numeric, self.indicator, self.offset
        )
        places = self.index.find(rows.slots) if len(rows.slots) else np.empty(0, np.int32)
        weights, known, unseen = self.by_slot, places >= 0, 0
        # With one output, the dictionary's own weights are few enough to stay in the processor's cache.
        if len(places) and len(weights) and len(self.offset) == 1:
            own = look_up(weights[:, 0], places.view(np.uint32))
            weights, places = frozen((own * known)[:, None]), places[:0]
        if len(rows.indptr):
            unseen = add_sparse(rows.indptr, rows.indices, rows.values, places, weights, margins)
        return Scores(margins, missing, 0 if len(rows.slots) else unseen, known)


@bare_kernel
def add_sparse(
    indptr: NDArray[np.int64],
    indices: NDArray[np.uint32],
    values: NDArray[Any],
    places: NDArray[np.int32],
    weights: Floats,
    margins: Floats,
) -> int:
    """Add values . weights to the margins, and count the non-zeros that have no weight.

    `places` has the row of `weights` for each entry of the dictionary, and is empty if there is none.
    """
    unseen, outputs = 0, _u(margins.shape[1])
    for row in range(len(margins)):
        total = 0.0
        for at in range(_u(indptr[row]), _u(indptr[row + 1])):
            place = _u(places[indices[at]]) if len(places) else _u(indices[at])
            value = np.float64(values[at]) if len(values) else 1.0
            if place >= _u(len(weights)):
                unseen += 1
            elif outputs == 1:
                total += weights[place, 0] * value
            else:
                for output in range(outputs):
                    margins[row, output] += weights[place, output] * value
        margins[row, 0] += total
    return unseen
