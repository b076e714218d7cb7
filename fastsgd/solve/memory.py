"""What a model remembers of its rows: their summed loss, as a quadratic around its weights.

A run that continues the model adds this to the loss of its own rows, and so ends about where one run on all the
rows would. The quadratic is whole for the intercept and the dense columns, or of low rank for very many. Each other
weight has its own curvature, and moves the mean margin as the intercept does, or every field would be one more free
way to move them all.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.slot_index import SlotIndex
from fastsgd.solve.objective import Floats, Objective
from fastsgd.solve.objective.coordinates import Tile
from fastsgd.solve.objective.derivatives import Curvature, Derivatives, Sketch, directions
from fastsgd.solve.objective.sample import Sample

_WIDEST, _RANK = 2048, 256  # dense columns, beyond which only so many directions of them are kept
_FACTOR_VALUES = 1 << 20  # that those directions may take
_BLOCK_VALUES = 250_000  # With more, the outputs share their correlations.
_ROWS = 8192
_KINK_WIDTH = 0.5
_REACH = 2.0  # of a margin, over which the quadratic is believed


class Hessian(NamedTuple):
    """The second derivatives of a summed loss."""

    diagonal: NDArray[np.floating]  # (weights, outputs)
    # Between the intercept and the dense weights, in that order: one matrix for each output, one for all, or none.
    # One that is not square is a factor F, which stands for F @ F.T with ones on its diagonal.
    correlations: NDArray[np.floating]

    @property
    def is_factored(self) -> bool:
        return self.correlations.shape[2] < self.correlations.shape[1]

    def _multiply(self, columns: Floats) -> Floats:
        """Multiply these columns by each matrix of correlations."""
        own = self.correlations
        if not self.is_factored:
            return own @ columns
        rest = 1 - np.square(own).sum(axis=2, keepdims=True)
        return own @ (own.transpose(0, 2, 1) @ columns) + rest * columns

    def _roots(self, rows: NDArray[np.int64]) -> Floats:
        own = self.diagonal[rows].astype(np.float64)
        return np.sqrt(own if len(self.correlations) > 1 else own.mean(axis=1, keepdims=True)).T[:, :, None]

    def block(self, rows: NDArray[np.int64]) -> Floats:
        """Give those matrices as second derivatives. `rows` are the places of their weights."""
        whole = self._multiply(np.eye(len(rows))) if self.is_factored else self.correlations
        return whole * (roots := self._roots(rows)) * roots.transpose(0, 2, 1)

    def block_times(self, rows: NDArray[np.int64], columns: Floats) -> Floats:
        return (roots := self._roots(rows)) * self._multiply(roots * columns)

    def factor(self, rows: NDArray[np.int64]) -> Floats:
        """Give a factor of the second derivatives, but for a part of their diagonal."""
        if self.is_factored:
            return self._roots(rows)[0] * self.correlations[0]
        values, vectors = np.linalg.eigh(self.block(rows).mean(axis=0))
        return (vectors * np.sqrt(values.clip(0)))[:, -_RANK:]

    def times(self, vector: Floats, rows: NDArray[np.int64]) -> Floats:
        product = self.diagonal * vector
        if len(self.correlations):
            roots = np.sqrt(self.diagonal[rows], dtype=np.float64)
            scaled = roots * vector[rows]
            if len(self.correlations) > 1:
                product[rows] = roots * self._multiply(scaled.T[:, :, None])[:, :, 0].T
            else:
                product[rows] = roots * self._multiply(scaled)[0]
        return product

    def pick_correlations(self, places: NDArray[np.int64]) -> NDArray[np.floating]:
        """Give those of the dense weights at these places. One at -1 is new, and correlated with no other."""
        head = np.append(0, np.where(places < 0, -1, places + 1))
        picked = self.correlations[:, head] * (head >= 0)[:, None]
        if self.is_factored and picked.shape[2] < len(head):
            return picked
        picked = picked @ picked.transpose(0, 2, 1) if self.is_factored else picked[:, :, head] * (head >= 0)
        np.einsum("kii->ki", picked)[:] = 1
        return picked


@dataclass(frozen=True)
class Memory:
    """The arrays have a row for each packed weight that the earlier model had."""

    rows: float  # that it stands for
    point: Floats
    gradient: Floats  # at the point
    hessian: Hessian
    cells: NDArray[np.float32]  # the optimizer's, as this run found them
    clock: float  # likewise
    # Once restricted: the earlier rows' mean of each coordinate that is not dense.
    means: Floats = field(default_factory=lambda: np.zeros((1, 1)))

    def restricted(self, rows: NDArray[np.int64], mass: float, sample: Sample) -> "Memory":
        """Keep these packed weights, the coordinates of `sample`, and divide by the weight of this run's rows."""
        known = rows < len(self.point)

        def pick(array: NDArray[np.floating]) -> Floats:
            return array.take(rows, axis=0, mode="clip") * known[:, None].astype(np.float64)

        hessian = self.hessian._replace(diagonal=pick(self.hessian.diagonal) / mass)
        point, gradient = pick(self.point), pick(self.gradient) / mass
        means = _estimate_means(hessian.diagonal, sample)
        # An indicator keeps only its variance. One that was always set can then trade with the intercept.
        gaps = sample.coordinates.indicators
        hessian.diagonal[gaps] *= 1 - means[gaps].clip(max=1)
        return Memory(self.rows / mass, point, gradient, hessian, self.cells, self.clock, means)

    def measure(self, point: Floats, objective: Objective) -> tuple[Floats, Floats]:
        """Give the remembered loss, by output, and its gradient at a point in `restricted` coordinates."""
        move = point - self.point
        moved = move.copy()
        moved[0] += np.einsum("jk,jk->k", self.means, move)
        bend = self.hessian.times(moved, np.arange(self.hessian.correlations.shape[1]))
        bend += self.means * bend[0]
        loss = np.einsum("jk,jk->k", move, self.gradient + bend / 2)
        loss = np.full_like(loss, loss.sum()) if objective.coupled else loss
        return loss, objective.centre(self.gradient + bend)

    def add_to(self, found: Derivatives, point: Floats, objective: Objective) -> None:
        loss, gradient = self.measure(point, objective)
        found.loss += loss
        found.gradient += gradient
        if (curvature := found.curvature) is None:
            return
        (matrices, head, rank), diagonal = curvature.head.shape, self.hessian.diagonal
        own = diagonal[:head] if matrices > 1 else diagonal[:head].mean(axis=1, keepdims=True)
        means = self.means[:head] if matrices > 1 else self.means[:head].mean(axis=1, keepdims=True)
        curvature.diagonal += diagonal + np.square(self.means) * diagonal[0]
        curvature.head_diagonal += own + np.square(means) * own[0]
        dense = self.hessian.correlations.shape[1] * (len(self.hessian.correlations) > 0)
        along = np.eye(head) if rank == head else directions(head, rank)
        curvature.head[:, dense:] += own.T[:, dense:, None] * along[dense:]
        if dense:
            both = self.hessian.block_times(np.arange(dense), np.hstack([np.eye(dense, 1), along[:dense]]))
            both = both if matrices > 1 else both.mean(axis=0, keepdims=True)
            bend = both[:, :, 1:] + both[:, :, :1] * (means.T @ along)[:, None]
            curvature.head[:, :dense] += bend
            curvature.head += means.T[:, :, None] * bend[:, :1]


def _estimate_means(diagonal: NDArray[np.floating], sample: Sample) -> Floats:
    """The curvatures tell each coordinate's mean square, and this run's rows how large its values are."""
    sums = sample.sum_powers(0, 1, 2)
    # A coordinate with few values leans towards its group, as if it had one more like theirs.
    count, total, squares = (np.bincount(sample.groups, own)[sample.groups] for own in sums)
    ratios = (sums[1] + total / count.clip(1)) / (sums[2] + squares / count.clip(1)).clip(1e-300)
    ratios[: sample.coordinates.dense], ratios[sample.coordinates.indicators] = 0, 1
    shares = np.divide(diagonal, diagonal[0], np.zeros_like(diagonal), where=diagonal[0] > 0)
    return np.clip(shares * ratios[:, None], -np.sqrt(shares), np.sqrt(shares))


def head_rows(dense: int) -> NDArray[np.int64]:
    """The places of the intercept and the dense weights, among packed ones."""
    return np.append(2 * dense, np.arange(dense))


def recall(
    point: Floats, gradient: Floats, diagonal: NDArray[np.floating], l1: Floats | float, l2: Floats
) -> Floats:
    """Find where each weight would lie under these penalties, if only its own remembered loss counted."""
    pull, stiffness = diagonal * point - gradient, diagonal + l2
    return np.divide(pull - np.clip(pull, -l1, l1), stiffness, point.copy(), where=stiffness > 0)


def limit_growth(
    point: Floats, gradient: Floats, diagonal: NDArray[np.floating], l1: Floats, l2: Floats, values: Floats
) -> None:
    """Raise curvatures in place, so that no weight with such usual `values` grows far under looser penalties.

    A rare label's row has next to no curvature, and a quadratic would reward its weights long after the loss is spent.
    """
    slope = gradient + l2 * point
    force = (np.abs(slope) - l1) * (slope * point <= 0)
    np.maximum(diagonal, force * (values / _REACH) - l2, out=diagonal, casting="same_kind")


def limit_pull(
    point: Floats, gradient: Floats, hessian: Hessian, rows: NDArray[np.int64], l1: Floats, l2: Floats
) -> None:
    """Lower in place the slopes of the intercept and the dense weights, so that looser penalties move them little.

    The slopes are only as exact as the earlier fit. Between collinear columns no curvature would stop their error.
    """
    if hessian.is_factored or not len(hessian.correlations):
        return
    own, slope = point[rows], gradient[rows] + l2 * point[rows]
    force = slope + np.where(own != 0, l1 * np.sign(own), np.clip(-slope, -l1, l1))
    values, vectors = np.linalg.eigh(hessian.block(rows) + np.diag(l2[:, 0]))
    along, most = vectors.transpose(0, 2, 1) @ force.T[:, :, None], _REACH * values.clip(0)[:, :, None]
    gradient[rows] += (vectors @ (along.clip(-most, most) - along))[:, :, 0].T


def measure_hessian(
    sample: Sample, objective: Objective, weights: Floats, index: SlotIndex | None, roughly: bool
) -> Hessian:
    """Estimate on the sample the Hessian of the summed loss, at packed weights whose slots have this index.

    Where only the dense weights are wanted, and so `roughly` will do, part of the sample serves.
    """
    dense, outputs, mass = sample.coordinates.dense, objective.outputs, objective.mass
    rank, enough = dense, max(_ROWS, 4 * dense)
    if dense > _WIDEST:
        rank, enough = int(np.clip(min(_FACTOR_VALUES, sample.room / 64) / dense, 4, _RANK)), _ROWS
    sample = sample.thinned(enough if dense > 1 else _ROWS // 8) if roughly else sample
    share, rows = min(1, enough / len(sample.rows)), sample.coordinates.find_rows(index)
    sketch = Sketch(dense, rank, share, outputs * dense**2 > _BLOCK_VALUES)
    found = _average_curvature(sample, sample.weighed(objective), weights[rows], sketch)
    diagonal = np.zeros(weights.shape, np.float32)
    # Softmax has no curvature along what all the classes share, which leaves more to the other directions.
    found.diagonal *= mass * outputs / (outputs - objective.coupled)
    diagonal[rows] = np.minimum(found.diagonal, 1e30, out=found.diagonal)
    if rank < dense:
        return Hessian(diagonal, _standardise(found.factor_head()[0], found.head_diagonal[:, 0])[None])
    correlations = _correlate(found.head)
    # Few rows show correlations that are not there.
    if not sample.is_whole and len(sample.rows) < 4 * dense:
        trust = len(sample.rows) / (4 * dense)
        correlations = correlations * trust + np.eye(dense, dtype=correlations.dtype) * (1 - trust)
    return Hessian(diagonal, correlations)


def _average_curvature(sample: Sample, objective: Objective, point: Floats, sketch: Sketch) -> Curvature:
    mass = objective.weights(sample.rows).sum() or 1

    def by_row(_: int, tile: Tile) -> Floats:
        shares = objective.weights(tile) / mass
        return objective.differentiate(tile.codes, tile.times(point), shares, _KINK_WIDTH).curvatures

    return sample.sum_curvature(point, sketch, by_row)


def add_hessians(earlier: Hessian, later: Hessian, dense: int) -> Hessian:
    """`later` may have more weights."""
    diagonal, rows = later.diagonal.copy(), head_rows(dense)
    diagonal[: len(earlier.diagonal)] += earlier.diagonal
    if not len(earlier.correlations):  # A factor without columns stands for no correlation.
        earlier = earlier._replace(correlations=np.empty((1, dense + 1, 0)))
    if later.is_factored:
        both = _standardise(
            np.hstack([earlier.factor(rows), later.factor(rows)]), diagonal[rows].mean(axis=1)
        )
        rank = max(own.correlations.shape[2] for own in (earlier, later) if own.is_factored)
        return Hessian(diagonal, (both @ np.linalg.eigh(both.T @ both)[1][:, -rank:])[None])
    return Hessian(diagonal, _correlate(earlier.block(rows) + later.block(rows)))


def _standardise(factor: Floats, diagonal: NDArray[np.floating]) -> NDArray[np.float32]:
    """Turn a factor of second derivatives with this diagonal into one of their correlations."""
    squares = np.maximum(diagonal, np.square(factor).sum(axis=1) * (1 + 1e-5))
    return (factor / np.sqrt(squares + 1e-300)[:, None]).astype(np.float32)


def _correlate(matrices: Floats) -> NDArray[np.floating]:
    roots = np.sqrt(np.einsum("kii->ki", matrices))
    inverse = np.divide(1, roots, np.zeros_like(roots), where=roots > 0)
    correlations = matrices * inverse[:, :, None] * inverse[:, None, :]
    np.einsum("kii->ki", correlations)[:] = 1
    return correlations if matrices.size <= _BLOCK_VALUES else correlations.astype(np.float32)
