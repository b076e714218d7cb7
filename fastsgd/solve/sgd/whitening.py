"""The directions in which the dense columns vary more, or less, than in the rest. No label is used."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.simd.vector import WIDTH
from fastsgd.features.scaling.scaling import FAR, Scaling
from fastsgd.solve.kernels.workspace import padded

Floats = NDArray[np.float64]

_FULL_RANK, _LOW_RANK = 512, 48
_ROWS, _VALUES = 8192, 2_000_000  # The more of these, the longer the set-up; precision gains little.
_PEAK = (
    16  # No whitened value in the sample is larger, so a direction that few rows use gets no wild updates.
)
_NULL = 1e-10  # A variance below this is rounding.


@dataclass(frozen=True)
class Whitening:
    """Second moments of the dense columns, each divided by its `unit`, and of a last column for the intercept."""

    units: Floats  # raw; 0 for a column that takes no part
    directions: NDArray[np.float32]  # orthonormal rows
    variances: Floats  # along each direction, and then along all others
    rows: int  # that it was fitted on

    @property
    def is_complete(self) -> bool:
        """Whether every direction was measured, or so few of the strongest stood out that no more are likely."""
        width = len(self.units)
        return _affords_all(self.rows, width) or 2 * len(self.directions) < _low_rank(self.rows, width)

    def pad(self, scaling: Scaling, ridge: float) -> tuple[NDArray[np.float32], ...]:
        """Give `diagonal`, `directions` and `gains` over a table's `mixed_rows`. `ridge` is added to every variance.

        Whitened weights u stand for the scaled ones `diagonal * (u + directions.T @ (gains * (directions @ u)))`.
        """
        dense, rank, stretch = len(self.units), len(self.directions), (self.variances + ridge) ** -0.5
        places = np.append(np.arange(dense), padded(dense))
        diagonal, gains = np.zeros(padded(dense) + WIDTH, np.float32), np.zeros(rank + -rank % 4, np.float32)
        directions = np.zeros((len(gains), len(diagonal)), np.float32)
        own = np.divide(scaling.scale * stretch[-1], self.units, np.ones(dense), where=self.units > 0)
        diagonal[places], gains[:rank] = np.append(own, stretch[-1]), stretch[:-1] / stretch[-1] - 1
        directions[:rank, places] = self.directions
        return diagonal, directions, gains

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        return {f"whitening/{name}": np.atleast_1d(value) for name, value in vars(self).items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]], dense: int) -> "Whitening | None":
        """Reverse `to_arrays`. It gives None unless they hold a whitening of this many columns."""
        try:
            units, directions, variances, [rows] = (
                arrays[f"whitening/{name}"] for name in cls.__annotations__
            )
        except (KeyError, ValueError):
            return None
        found = cls(units, directions, variances, int(rows))
        return found if found._is_sound(dense) else None

    def _is_sound(self, dense: int) -> bool:
        shapes = self.units.shape, self.directions.shape
        return shapes == ((dense,), (len(self.variances) - 1, dense + 1)) and bool(
            np.isfinite(self.directions).all() and (self.variances > 0).all() and (self.units >= 0).all()
        )


def _affords_all(rows: int, dense: int) -> bool:
    return dense <= _FULL_RANK and rows >= 4 * dense


def _low_rank(rows: int, width: int) -> int:
    return min(_LOW_RANK, rows // 8, width // 2)


def most_directions(dense: int) -> int:
    return dense + 1 if dense <= _FULL_RANK else _LOW_RANK


def fit_whitening(
    matrix: NDArray[np.floating], scaling: Scaling, *, scaled: bool, intercept: bool
) -> Whitening:
    """From a sample of raw rows. `scaled` tells whether `scaling` has already given the columns one size."""
    width = matrix.shape[1]
    wanted = min(max(_ROWS, 16 * width), max(64, _VALUES // (width + 1)))
    picked = matrix[np.sort(np.random.default_rng(0).permutation(len(matrix))[:wanted])]
    values = np.empty((len(picked), width + 1))
    values[:, -1], columns = intercept, values[:, :-1]
    np.subtract(picked, scaling.centre, out=columns)
    if np.isnan(columns.sum()):
        np.copyto(columns, scaling.fill - scaling.centre, where=np.isnan(columns))
    units = scaling.scale
    if not scaled:
        units = np.maximum(np.sqrt(np.mean(np.square(columns), axis=0)), np.abs(columns).max(axis=0) / _PEAK)
    units = np.where((units > 0) & columns.any(axis=0), units, 0)
    columns /= np.where(units > 0, units, np.inf)
    if max(columns.max(initial=0), -columns.min(initial=0)) > FAR:
        columns[np.abs(columns) > FAR] = 0  # as SGD counts them
    # Far rows are drawn in whole, which keeps every linear relation between the columns.
    lengths = np.sqrt(np.einsum("ij,ij->i", values, values))
    values /= np.maximum(lengths / (3 * np.sqrt(width + 1)), 1)[:, None]
    live = np.append(units > 0, intercept)  # The weights of the others must stay exactly zero.
    values = values if live.all() else values[:, live]
    whole = _affords_all(len(values), width)
    directions, variances, usual = _all_directions(values) if whole else _top_directions(values)
    # The variances of a sample spread this far by chance (Marchenko and Pastur, 1967).
    chance = 1.3 * (1 + np.sqrt(width / len(values))) ** 2
    kept = (variances > usual * chance) | (variances < usual / chance)
    spread = np.zeros((np.count_nonzero(kept), width + 1), np.float32)
    spread[:, live] = directions[kept]
    return Whitening(units, spread, np.append(variances[kept], usual), len(matrix))


def _all_directions(values: Floats) -> tuple[Floats, Floats, float]:
    """With the variance of each, and the usual one. Of a direction that the sample lacks, nothing is known."""
    variances, directions = np.linalg.eigh(values.T @ values / len(values))
    known = variances > _NULL
    if (small := known & (variances < 0.5)).any():
        peaks = np.abs(values @ directions[:, small]).max(axis=0)
        variances[small] = np.maximum(variances[small], np.square(peaks / _PEAK))
    usual = float(np.median(variances[known])) if known.any() else 1.0
    return directions.T, np.where(known, variances, max(usual, 1)), usual


def _top_directions(values: Floats) -> tuple[Floats, Floats, float]:
    """The same, by a randomised range finder (Halko, Martinsson and Tropp, 2011)."""
    (rows, width), narrow = values.shape, values.astype(np.float32)
    rank = _low_rank(rows, width)
    mean = np.einsum("ij,ij->", values, values) / max(values.size, 1)
    if not (rank and mean > _NULL):
        return np.empty((0, width)), np.empty(0), 1.0
    basis = np.random.default_rng(0).standard_normal((width, rank), np.float32)
    for _ in range(2):
        basis = np.linalg.qr(narrow.T @ (narrow @ basis))[0]
    along = (narrow @ basis).astype(np.float64)
    variances, turn = np.linalg.eigh(along.T @ along / rows)
    usual = max((mean * width - variances.sum()) / (width - rank), mean / 100)
    return (basis @ turn).T, np.maximum(variances, usual), float(usual)
