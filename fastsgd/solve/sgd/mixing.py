"""A whitening, as the kernel takes it and as files hold it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.rows import Rows
from fastsgd.core.simd.vector import WIDTH
from fastsgd.features.scaling.dense import Scaling
from fastsgd.solve.kernels.workspace import Mixing, padded
from fastsgd.solve.optimizers.whitened import least_share
from fastsgd.solve.penalty import SlotFactors
from fastsgd.solve.sgd.whitening import Whitening

_MEASURED_ROWS = 1024


def mixing_of(
    whitening: Whitening, scaling: Scaling, l2: float, curvature: float, rows: float, ratio: float
) -> Mixing:
    """The penalty adds to the loss's curvature in every direction, so it counts as variance."""
    dense, rank = len(whitening.units), len(whitening.directions)
    places = np.append(np.arange(dense), padded(dense))
    diagonal, gains = np.zeros(padded(dense) + WIDTH, np.float32), np.zeros(rank + -rank % 4, np.float32)
    directions = np.zeros((len(gains), len(diagonal)), np.float32)
    diagonal[places], gains[:rank] = whitening.parts(scaling, min(l2 / curvature, 1.0))
    directions[:rank, :dense], directions[:rank, padded(dense)] = (
        whitening.directions[:, :-1],
        whitening.directions[:, -1],
    )
    least = least_share(dense + 1) if whitening.is_complete else 1.0
    return Mixing(
        diagonal, directions, gains, dense + 1, least, max(curvature, l2), ratio, min(l2 * rows, 1e12)
    )


def mean_variance(sample: Rows, scaling: Scaling, slot_factors: SlotFactors, prior: float) -> float:
    """Of the sparse part of a margin, if each weight has the variance that its steps assume."""
    rows = scaling.transform(sample.take(np.arange(0, len(sample), -(-len(sample) // _MEASURED_ROWS))))
    scales = scaling.sparse_scale[rows.indices % len(scaling.sparse_scale)].astype(np.float64)
    squares = np.square((rows.values if len(rows.values) else 1) / scales)
    return float(
        np.sum(squares / (1 + prior * (slot_factors[rows.indices] if len(slot_factors) else 1)))
    ) / len(rows)


def whitening_arrays(whitening: Whitening | None) -> dict[str, NDArray[Any]]:
    found = {} if whitening is None else vars(whitening)
    return {f"whitening/{name}": np.atleast_1d(value) for name, value in found.items()}


def whitening_from(arrays: Mapping[str, NDArray[Any]], dense: int) -> Whitening | None:
    """None unless they hold one for this many columns."""
    try:
        units, directions, variances, [rows] = (
            arrays[f"whitening/{name}"] for name in Whitening.__annotations__
        )
    except (KeyError, ValueError):
        return None
    found = Whitening(units, directions, variances, int(rows))
    return found if found.is_sound(dense) else None
