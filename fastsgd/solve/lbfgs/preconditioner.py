"""An inverse of the penalised Hessian: whole or of low rank for the head, and diagonal for the rest."""

import weakref
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.rows import frozen
from fastsgd.solve.kernels.quasi_newton import make_block, step_centred
from fastsgd.solve.objective import Floats
from fastsgd.solve.objective.derivatives import Curvature, directions

_JITTER = 1e-11  # of the diagonal, so that collinear columns without a penalty still have an inverse
_LOW_RANK_JITTER = 1e-7
_TINY = 1e-100
_LEAST_SHARE = 1e-3  # of the outputs' mean curvature


def head_hessian(curvature: Curvature, l2: Floats) -> Floats:
    """Of a head that was measured whole."""
    return curvature.head + _on_diagonal(_missed(curvature) + l2[: curvature.head.shape[1]])


def _missed(curvature: Curvature) -> Floats:
    """The curvature of coordinates so rare that the rows drawn for the head left most of it out."""
    exact, drawn = curvature.diagonal[: len(curvature.head_diagonal)], curvature.head_diagonal
    return np.where(drawn < exact / 2, exact - drawn, 0) + _JITTER * exact + _TINY


def _on_diagonal(values: Floats) -> Floats:
    return values.T[:, :, None] * np.eye(len(values))


def _centre_head(curvature: Curvature) -> tuple[Floats, Curvature]:
    """Find each output's mean row, and the curvature of rows from which their output's is taken off.

    A class has its curvature in rows near its own. Along their mean it has far more than a shared head tells.
    """
    (_, head, rank), diagonal, drawn = curvature.head.shape, curvature.diagonal, curvature.head_diagonal
    cross = curvature.cross[:head]
    # An output of which few rows were drawn keeps nearer to 0.
    centres = cross * ((diagonal[0] > 0) / (np.maximum(cross[0], diagonal[0]) + _TINY))
    centres[0] = 0
    half = (cross - centres * (cross[0] / 2)) / cross.shape[1]
    if rank == head:
        taken = (product := half @ centres.T) + product.T
    else:
        taken = half @ (centres.T @ (along := directions(head, rank))) + centres @ (half.T @ along)
    left = np.maximum(drawn - 2 * np.einsum("jk,jk->j", half, centres)[:, None], 0)
    diagonal = diagonal[:head] * np.maximum((left + _TINY) / (drawn + _TINY), _LEAST_SHARE)
    return centres, replace(curvature, diagonal=diagonal, head=curvature.head - taken, head_diagonal=left)


class Preconditioner:
    """Only the coordinates that are `free` move. Arrays have a row a coordinate and a column an output."""

    def __init__(self, curvature: Curvature, l2: Floats, free: NDArray[np.bool_] | None = None) -> None:
        matrices, head, rank = curvature.head.shape
        self._sources = weakref.ref(curvature), l2
        self._head, self._free = head, np.ones((len(l2), 1), bool) if free is None else free
        # The other slots are centred, or each would be confounded with the intercept.
        self._means = curvature.find_means(slice(head, None))
        # It may be large, so it is worked out in place.
        self.tail = tail = self._means * curvature.cross[head:]
        np.maximum(np.subtract(curvature.diagonal[head:], tail, out=tail), 0, out=tail)
        tail += l2[head:]
        tail += _JITTER * curvature.diagonal[0] + _TINY
        np.divide(self._free[head:], tail, out=tail)
        # A head that the outputs share is moved to each one's centre, and stretched to its own diagonal.
        self._centres: Floats | None = None
        if curvature.has_centres:
            self._centres, curvature = _centre_head(curvature)
        free, self._stretch = self._free[:head], None
        if matrices < curvature.diagonal.shape[1]:
            own, mean = curvature.diagonal[:head], curvature.diagonal[:head].mean(axis=1, keepdims=True)
            floor = l2[:head] + _LEAST_SHARE * mean + _TINY
            self._stretch = free * np.sqrt((mean + floor) / (own + floor))
            free, curvature = np.ones((head, 1), bool), replace(curvature, diagonal=mean)
        moving = free.T[:, :, None]
        self.inverse: Floats | None = None
        if rank == head:
            hessian = head_hessian(curvature, l2)
            scale = moving / np.sqrt(np.einsum("kii->ki", hessian))[:, :, None]
            scale = scale * scale.transpose(0, 2, 1)
            self.inverse = np.linalg.inv(hessian * scale + ~moving * np.eye(head)) * scale
            return
        # Nystrom's approximation, with the rest of the diagonal, inverted by Woodbury's identity.
        factor = curvature.factor_head()
        drawn = curvature.head_diagonal
        rest = np.maximum(drawn - np.square(factor).sum(axis=2).T, _LOW_RANK_JITTER * drawn)
        self._diagonal = free / (rest + _missed(curvature) + l2[:head])
        scaled = factor * self._diagonal.T[:, :, None]
        core = np.linalg.cholesky(np.eye(rank) + factor.transpose(0, 2, 1) @ scaled)
        self._correction = scaled @ np.linalg.inv(core).transpose(0, 2, 1)

    def serves(self, curvature: Curvature, l2: Floats) -> bool:
        return self._sources[0]() is curvature and self._sources[1] is l2

    def __call__(self, gradient: Floats) -> Floats:
        head, out, stretch = gradient[: self._head], np.empty(gradient.shape), self._stretch
        head = head if self._centres is None else head - self._centres * head[0]
        columns = head.T[:, :, None] if stretch is None else (head * stretch)[None]
        if self.inverse is not None:
            found = self.inverse @ columns
        else:
            taken = self._correction @ (self._correction.transpose(0, 2, 1) @ columns)
            found = self._diagonal.T[:, :, None] * columns - taken
        out[: self._head] = found[:, :, 0].T if stretch is None else found[0] * stretch
        if self._centres is not None:
            out[0] -= np.einsum("jk,jk->k", self._centres, out[: self._head])
        if len(self.tail):
            blocks = make_block(np.array([gradient[0], np.zeros(gradient.shape[1])]))
            inverse, means, own = (
                frozen(each).reshape(-1) for each in (self.tail, self._means, gradient[self._head :])
            )
            step_centred(inverse, means, own, blocks, out[self._head :].reshape(-1))
            out[0] -= blocks[1].reshape(-1, gradient.shape[1]).sum(axis=0)
        return out

    def head_variances(self) -> Floats:
        """The diagonal of the head's inverse."""
        stretch = 1 if self._stretch is None else self._stretch**2
        if self.inverse is not None:
            return np.einsum("kii->ik", self.inverse) * stretch
        return (self._diagonal - np.square(self._correction).sum(axis=2).T) * stretch

    def row_variances(self, rows: NDArray[np.floating]) -> Floats:
        """x' H^-1 x for each of these rows of the head, and each output."""
        stretch = 1 if self._stretch is None else np.mean(self._stretch**2, axis=0)
        if self.inverse is not None:
            return np.einsum("kij,ij->ik", rows @ self.inverse, rows) * stretch
        found = np.square(rows) @ self._diagonal - np.square(rows @ self._correction).sum(axis=2).T
        return np.maximum(found, 0) * stretch
