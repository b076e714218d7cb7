"""The loss at a point, with its gradient and what is affordable of its Hessian. All are sums over rows."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastsgd.solve.kernels.products import add_pairs, add_sparse_moments, square_dense
from fastsgd.solve.objective import Floats, Objective
from fastsgd.solve.objective.coordinates import Coordinates, Tile

_DENSE_FLOPS, _SLOT_FLOPS = 2.4e9, 2e8  # that a Hessian may cost however small the data
_MOST_SLOTS, _MOST_RANK = 512, 256
_MOST_OWN_ROWS = 4096  # in the heads of all the outputs, beyond which they share one
_HEAD_ROWS, _HEAD_VALUES = 200, 500_000  # Either is enough for a product to pay.
_PAIR_FLOPS = 64  # of a matrix product, that take as long as one pair of non-zeros
_DIAGONAL_SHARE = 0.25  # of large data's rows, which have most of the curvature of many outputs
_SEED = 0x4E55_1A2C_93F1  # No small one, which generated data may share.


class Sketch(NamedTuple):
    """Which part of the Hessian to take. The *head* is the dense weights and the commonest slots."""

    head: int
    rank: int  # less than `head` where only a low-rank approximation of it is affordable
    share: float  # of the rows that it is estimated from
    shared: bool = False  # whether the outputs have one head between them, which is the mean of theirs
    usual: float = 0.0  # a row's mean curvature in the pass before, if there was one
    in_pairs: bool = False  # whether a row's slots are multiplied two by two, and not spelled out as columns

    @classmethod
    def of(cls, coordinates: Coordinates, rows: int, nonzeros: float, outputs: int, room: float) -> "Sketch":
        """The most that costs about as much as a few passes over the rows, and fits in `room` bytes."""
        dense, work = coordinates.dense, 90 * rows * (coordinates.dense + 3 * nonzeros)
        own = cls._of(coordinates, rows, work / min(outputs, 4), outputs, room)
        if outputs > 1 and (own.rank < own.head or outputs * own.head > _MOST_OWN_ROWS):
            own = cls._of(coordinates, rows, work * max(1, outputs / 40), 1, room)._replace(shared=True)
        # Slots that mostly come together are told apart by few rows, so what pairs save goes to more of those.
        entries = nonzeros + np.count_nonzero(coordinates.used < 0)
        saving = own.head**2 / (dense**2 + _PAIR_FLOPS * entries * (entries + dense))
        return own._replace(share=min(1, own.share * saving), in_pairs=True) if saving > 1 else own

    @classmethod
    def diagonal(cls, coordinates: Coordinates) -> "Sketch":
        return cls(coordinates.dense, rank=1, share=0.0, shared=True)

    @classmethod
    def _of(cls, coordinates: Coordinates, rows: int, passes: float, outputs: int, room: float) -> "Sketch":
        dense = coordinates.dense

        def picked(width: int) -> int:
            return min(rows, max(4096, 8 * width, int(passes / 12 / width**2)))

        def affordable(width: int, flops: float) -> bool:
            cost = 2 * picked(width) * width**2 + 3 * width**3
            return cost <= max(flops / outputs, passes) and 48 * outputs * width**2 <= room

        # The Hessian of few rows has their rank, so where they are far fewer than the columns a sketch is exact.
        if dense <= 32 or (affordable(dense, _DENSE_FLOPS) and not rows <= _MOST_RANK < dense / 2):
            widths = range(min(coordinates.size, dense + _MOST_SLOTS), dense, -1)
            head = next((width for width in widths if affordable(width, _SLOT_FLOPS)), dense)
            return cls(head, head, picked(head) / rows)
        rank = min(
            max(_DENSE_FLOPS / 4 / outputs, passes) / (4 * picked(512) * dense), room / (64 * outputs * dense)
        )
        return cls(dense, int(np.clip(rank, 4, min(rows, _MOST_RANK, dense - 1))), picked(512) / rows)


@functools.lru_cache(maxsize=1)
def directions(head: int, rank: int) -> Floats:
    """Those along which a low-rank sketch measures the Hessian."""
    return np.random.default_rng(_SEED).standard_normal((head, rank))


def _mean_of_rows(matrix: Floats) -> Floats:
    """BLAS is several times as fast at it as `mean`."""
    return matrix @ np.full(matrix.shape[1], 1 / matrix.shape[1], matrix.dtype)


def _weigh_rows(squares: Floats, sizes: Floats, usual: float = 0.0) -> Floats:
    """Give each row's claim to be drawn, which is 1 for one of the usual size and far more for one far out."""
    far = np.maximum(_mean_of_rows(squares) / 2, 1)
    return sizes * far / (usual or sizes.mean() + 1e-300)


def _draw(lots: Floats, claims: Floats, share: float) -> tuple[NDArray[np.int64], Floats]:
    """Pick about `share` of the rows, and give the chance of each."""
    picks = np.flatnonzero(lots < claims * share)
    return picks, np.minimum(claims[picks, None] * share, 1)


def sums_bytes(point: Floats, sketch: Sketch | None) -> int:
    """Of the `Derivatives` at such a point."""
    return 3 * point.nbytes + (
        8 * (1 if sketch.shared else point.shape[1]) * sketch.head * sketch.rank if sketch else 0
    )


@dataclass
class Curvature:
    diagonal: Floats  # (coordinates, outputs)
    cross: Floats  # likewise: the Hessian's entry for each slot and the intercept. See `has_centres` too.
    head: Floats  # (outputs or 1, head, rank): the head's Hessian, times `directions` if of low rank
    head_diagonal: Floats  # (head, outputs or 1): over the same rows as `head`
    peaks: Floats  # the largest square of each dense coordinate

    def __post_init__(self) -> None:
        self._waiting: list[tuple[Floats, Floats]] = []  # rows for the head, too few for a product to pay
        self._lots: np.random.Generator | None = None

    @classmethod
    def zeros(cls, point: Floats, dense: int, sketch: Sketch) -> "Curvature":
        outputs = 1 if sketch.shared else point.shape[1]
        head, diagonal = np.zeros((outputs, sketch.head, sketch.rank)), np.zeros((sketch.head, outputs))
        cross, squares = np.hsplit(np.zeros((len(point), 2 * point.shape[1])), 2)  # `add` fills their base.
        return cls(squares, cross, head, diagonal, np.zeros(dense))

    @property
    def has_centres(self) -> bool:
        """Whether the outputs share a head without slots. Then `cross` covers it too, over the same rows."""
        return len(self.head) < self.diagonal.shape[1] and self.head.shape[1] == len(self.peaks)

    def add(self, tile: Tile, curvatures: Floats, sketch: Sketch) -> None:
        """Add rows, given the second derivative of each one's weighted loss."""
        square_dense(tile.dense, squares := np.empty_like(tile.dense), self.peaks)
        if len(tile.indices):
            curvatures = np.ascontiguousarray(curvatures, np.float64)
            add_sparse_moments(
                tile.indptr, tile.indices, tile.values, curvatures, np.asarray(self.cross.base)
            )
        own, picks = curvatures, np.arange(len(curvatures))
        if sketch.share < 1:
            sizes = _mean_of_rows(curvatures) if sketch.shared else curvatures.sum(axis=1)
            # Were each tile to draw the same lots, all would pick too many rows or too few.
            self._lots = self._lots or np.random.default_rng([_SEED, 1])
            lots, claims = self._lots.random(len(sizes)), _weigh_rows(squares, sizes, sketch.usual)
            if sketch.shared and sketch.share < _DIAGONAL_SHARE / 2 and not len(tile.indices):
                picks, chance = _draw(lots, claims, _DIAGONAL_SHARE)
                squares, own = squares[picks], own[picks] / chance.astype(own.dtype)
            picks, chance = _draw(lots, claims, sketch.share)
            curvatures = curvatures[picks] / chance
        self.diagonal[: len(self.peaks)] += squares.T @ own.astype(squares.dtype, copy=False)
        for some, rows in tile.heads(picks, len(self.peaks) if sketch.in_pairs else sketch.head):
            if rows.shape[1] < sketch.head:
                self._add_pairs(tile, picks[some], rows, curvatures[some])
            self._waiting.append((rows, curvatures[some]))
            if sum(len(each) for each, _ in self._waiting) >= min(_HEAD_ROWS, _HEAD_VALUES / sketch.head):
                self.settle()

    def find_means(self, picks: slice | NDArray[np.int64]) -> Floats:
        """Give the mean values of these slots, which the intercept takes up. They are 0 without one."""
        return self.cross[picks] * ((self.diagonal[0] > 0) / (self.diagonal[0] + 1e-100))

    def factor_head(self) -> Floats:
        """Give F such that F @ F.T is Nystrom's approximation of a head of low rank."""
        values, vectors = np.linalg.eigh(directions(*self.head.shape[1:]).T @ self.head)
        kept = values > 1e-12 * values[:, -1:] + 1e-100
        return self.head @ (vectors * (kept / np.sqrt(np.where(kept, values, 1)))[:, None])

    def sums(self) -> list[Floats]:
        self.settle()
        return [self.diagonal, self.cross, self.head, self.head_diagonal]

    def merge(self, other: "Curvature") -> "Curvature":
        for total, more in zip(self.sums(), other.sums(), strict=True):
            total += more
        np.maximum(self.peaks, other.peaks, out=self.peaks)
        return self

    def settle(self) -> "Curvature":
        """Add the rows that wait for the head."""
        waiting, self._waiting = self._waiting, []
        if waiting:
            self._add_head(
                *(np.vstack(each) if waiting[1:] else each[0] for each in zip(*waiting, strict=True))
            )
        return self

    def _by_matrix(self, curvatures: Floats) -> Floats:
        curvatures = np.ascontiguousarray(curvatures, np.float64)
        return curvatures if len(self.head) == curvatures.shape[1] else _mean_of_rows(curvatures)[:, None]

    def _add_pairs(self, tile: Tile, picks: NDArray[np.int64], dense: Floats, curvatures: Floats) -> None:
        kept = np.empty(len(tile.indices), np.int64)
        add_pairs(
            tile.indptr, tile.indices, tile.values, picks, dense, self._by_matrix(curvatures), kept, self.head
        )

    def _add_head(self, rows: Floats, curvatures: Floats) -> None:
        """The rows may have only the first of its columns."""
        (_, head, rank), width = self.head.shape, rows.shape[1]
        if self.has_centres:
            self.cross[:head] += rows.T @ curvatures.astype(np.float64, copy=False)
        curvatures = self._by_matrix(curvatures)
        along = rows @ directions(head, rank) if rank < head else None
        for total, each in zip(self.head, curvatures.T[:, :, None], strict=True):
            if along is None:
                weighted = rows * np.sqrt(each)
                total[:width, :width] += weighted.T @ weighted
            else:
                total += rows.T @ (along * each)
        if along is None:
            self.head_diagonal[:] = np.einsum("kii->ik", self.head)
        else:
            self.head_diagonal += np.square(rows).T @ curvatures


@dataclass
class Derivatives:
    loss: Floats  # These three are as in `RowTerms`.
    slack: Floats
    bend: Floats
    gradient: Floats  # (coordinates, outputs)
    curvature: Curvature | None
    mass: float = 0.0
    rows: int = 0
    hidden: int = 0  # of those, that a pass gave no weight

    @classmethod
    def zeros(cls, point: Floats, dense: int, sketch: Sketch | None) -> "Derivatives":
        curvature = None if sketch is None else Curvature.zeros(point, dense, sketch)
        loss, slack, bend = np.zeros((3, point.shape[1]))
        return cls(loss, slack, bend, np.zeros(point.shape), curvature)

    def add(
        self,
        tile: Tile,
        objective: Objective,
        point: Floats,
        sketch: Sketch | None,
        width: float,
        offsets: Floats | None = None,
    ) -> None:
        weights = objective.weights(tile)
        with np.errstate(over="ignore", invalid="ignore"):
            margins = tile.times(point) if offsets is None else tile.times(point) + offsets
            found = objective.differentiate(tile.codes, margins, weights, width)
            self.loss += found.loss
            self.slack += found.slack
            self.bend += found.bend
            tile.add_transposed(found.slopes, self.gradient)
            if sketch is not None and self.curvature is not None:
                self.curvature.add(tile, found.curvatures, sketch)
        self.mass, self.rows = self.mass + float(weights.sum()), self.rows + len(weights)

    def settle(self) -> "Derivatives":
        """Finish the sums, which `merge` would otherwise do for one lane after another."""
        if self.curvature:
            self.curvature.settle()
        return self

    def _sums(self) -> list[Floats]:
        return [self.loss, self.slack, self.bend, self.gradient]

    def merge(self, other: "Derivatives") -> "Derivatives":
        for total, more in zip(self._sums(), other._sums(), strict=True):
            total += more
        if self.curvature and other.curvature:
            self.curvature.merge(other.curvature)
        self.mass, self.rows = self.mass + other.mass, self.rows + other.rows
        self.hidden += other.hidden
        return self

    def averaged(self) -> "Derivatives":
        """Turn the sums into means, in place."""
        for total in self._sums() + (self.curvature.sums() if self.curvature else []):
            total /= self.mass or 1
        return self
