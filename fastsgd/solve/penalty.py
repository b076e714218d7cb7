"""The multiple of `alpha` that each weight pays."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.errors import SettingError, option, quoted, suggestion
from fastsgd.core.jit import bare_kernel
from fastsgd.core.rows import Rows, frozen
from fastsgd.core.simd.memory import prefetch
from fastsgd.features.names import Names
from fastsgd.features.spec import Features

Floats = NDArray[np.float64]
SlotFactors = NDArray[np.float32]
_u = np.uint64  # An unsigned index spares Numba's test for a negative one.
_AHEAD = 64


@dataclass(frozen=True)
class PenaltyFactors:
    """A hashed slot pays the least factor among the fields that have used it, which only the rows can tell."""

    dense: Floats  # for each dense value, and for its missing-value indicator
    fields: Floats  # for each of `Features.fields`
    indexed: Mapping[int, float] = field(default_factory=dict)  # for sparse rows that bring their own indices

    @classmethod
    def of(cls, named: Mapping[str, float] | None, features: Features) -> "PenaltyFactors":
        numeric = [name for name, _ in features.numeric]
        names, found, indexed = Names("", [*numeric, *features.fields]), {}, {}
        for name, factor in (named or {}).items():
            if features.kind == "indexed" and name.isdecimal() and int(name) < features.slots:
                indexed[int(name)] = factor
            elif known := names.find(name):
                found[known] = factor
            else:
                hint = suggestion(name, names.all) if names.all else "Sparse rows go by index."
                raise SettingError(
                    f"{option('penalty_factors')} names {quoted(name)}, which is not a feature. {hint}"
                )
        lengths = [1 if length is None else length for _, length in features.numeric]
        dense = np.repeat(np.array([found.get(name, 1.0) for name in numeric]), np.array(lengths, np.int64))
        return cls(dense, np.array([found.get(name, 1.0) for name in features.fields] or [1.0]), indexed)

    def unclaimed(self, slots: int) -> SlotFactors:
        """The factor of each slot before any row is seen; empty if all will be 1."""
        if not self.indexed and (self.fields == 1).all():
            return np.empty(0, np.float32)
        factors = np.full(slots, self.fields.max(), np.float32)
        factors[list(self.indexed)] = list(self.indexed.values())
        return factors

    def claim(self, factors: SlotFactors, rows: Rows) -> None:
        """Lower `factors`, in place, to those of the fields that use the slots in these rows."""
        if np.ptp(self.fields) > 0:
            _claim(rows.indices, rows.fields, frozen(self.fields.astype(np.float32)), factors)


@bare_kernel
def _claim(
    indices: NDArray[np.uint32], fields: NDArray[np.uint16], by_field: SlotFactors, factors: SlotFactors
) -> None:
    turn = 0
    for at in range(len(indices)):
        prefetch(factors, indices[_u(min(at + _AHEAD, len(indices) - 1))])
        factor, slot = by_field[_u(fields[_u(at)]) if len(fields) else _u(turn)], indices[_u(at)]
        factors[slot] = factor if factor < factors[slot] else factors[slot]
        turn = turn + 1 if turn + 1 < len(by_field) else 0
