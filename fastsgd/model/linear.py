"""The weights that score rows, in the units of the raw features."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.columnar import Columns
from fastsgd.core.rows import Rows, frozen
from fastsgd.model.margins import BAND, add_column_margins, add_dense_margins, add_sparse_margins

Floats = NDArray[np.float64]


class Scores(NamedTuple):
    margins: Floats  # (rows, outputs)
    missing: int
    unseen: int  # sparse indices beyond those of training


@dataclass(frozen=True)
class Linear:
    """margin = offset + (value - centre) . numeric + is_missing . indicator + sparse values . sparse

    A missing value counts as `fill`. Subtracting the centre first keeps the digits of a column such as a
    timestamp. All but `centre` and `fill` have a row for each output.
    """

    centre: Floats
    fill: Floats
    numeric: Floats
    indicator: Floats
    sparse: Floats
    offset: Floats

    @property
    def intercept(self) -> Floats:
        return self.offset - self.numeric @ self.centre

    @property
    def is_finite(self) -> bool:
        return all(
            np.isfinite(each).all() for each in (self.numeric, self.indicator, self.sparse, self.offset)
        )

    def score(self, rows: Rows) -> Scores:
        margins, missing, unseen = np.full((len(rows), len(self.offset)), self.offset), 0, 0
        for output, weights in enumerate(self.numeric):
            if len(weights):
                if_missing = (self.fill - self.centre) * weights + self.indicator[output]
                missing = _add_dense(
                    rows.dense, (frozen(self.centre), frozen(weights), if_missing), margins, output
                )
            if len(rows.indptr):
                sparse = frozen(self.sparse[output])
                unseen = add_sparse_margins(rows.indptr, rows.indices, rows.values, sparse, margins, output)
        return Scores(margins, missing, unseen)


def _add_dense(dense: Any, terms: tuple[Floats, Floats, Floats], margins: Floats, output: int) -> int:
    if not isinstance(dense, Columns):
        return add_dense_margins(dense, *terms, margins, output)
    pieces = zip(dense.addresses, dense.kinds, np.split(margins, dense.starts[1:-1]), strict=True)
    sums = np.empty((4, BAND))
    return sum(
        add_column_margins(addresses, kinds, *terms, own, output, sums) for addresses, kinds, own in pieces
    )
