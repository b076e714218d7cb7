"""The multiple of `alpha` that each weight pays."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.errors import SettingError, option, quoted, suggestion
from fastsgd.core.jit import bare_kernel
from fastsgd.core.rows import frozen
from fastsgd.features.names import Names
from fastsgd.features.scaling.scaling import Scaling
from fastsgd.features.spec import Features

Floats = NDArray[np.float64]
Fields = NDArray[np.uint16]


@dataclass(frozen=True)
class PenaltyFactors:
    """A hashed slot pays the least factor among the fields that have used it, which only the rows can tell.

    One with `NO_FIELD` pays `alpha` itself.
    """

    dense: Floats  # for each dense value, and for its missing-value indicator
    fields: Floats  # for each of `Features.fields`
    indexed: Mapping[int, float] = field(default_factory=dict)  # for sparse rows that bring their own indices

    @classmethod
    def of(cls, named: Mapping[str, float] | None, features: Features, scaling: Scaling) -> "PenaltyFactors":
        numeric = [name for name, _ in features.numeric]
        names, found, indexed = Names("", [*numeric, *features.fields]), {}, {}
        for name, factor in (named or {}).items():
            if features.kind == "indexed" and name.isdecimal() and int(name) < features.slots:
                indexed[int(name)] = factor
            elif known := names.find(name):
                found[known] = factor
            else:
                hint = (
                    suggestion(name, names.all)
                    if names.all
                    else "Sparse rows go by index, and VW by namespace if it has several."
                )
                raise SettingError(
                    f"{option('penalty_factors')} names {quoted(name)}, which is not a feature. {hint}"
                )
        lengths = [1 if length is None else length for _, length in features.numeric]
        dense = np.repeat(np.array([found.get(name, 1.0) for name in numeric]), np.array(lengths, np.int64))
        dense = np.append(dense, [indexed.get(slot, 1.0) for slot in scaling.dense_slots.tolist()])
        return cls(dense, np.array([found.get(name, 1.0) for name in features.fields] or [1.0]), indexed)

    def for_slots(self, slots: int | NDArray[Any], fields: Fields | None) -> NDArray[np.float32]:
        """Give the factors of slots with these fields; or, with none, of these indices or of the first so many."""
        if fields is not None:
            return np.append(self.fields, 1).astype(np.float32).take(fields, mode="clip")
        factors = np.ones(slots if isinstance(slots, int) else len(slots), np.float32)
        if self.indexed:
            known, own = np.array(sorted(self.indexed.items())).T
            indices = np.arange(slots) if isinstance(slots, int) else slots
            places = np.searchsorted(known, indices).clip(max=len(known) - 1)
            np.copyto(factors, own[places], "unsafe", where=known[places] == indices)
        return factors

    @functools.cached_property
    def _ranks(self) -> NDArray[np.int64]:
        return np.argsort(np.argsort(np.append(self.fields, np.inf), kind="stable"))

    def claim(self, owners: Fields, places: NDArray[np.int32], fields: Fields) -> None:
        """Give the slots at these places to these fields, where their owners so far have a greater factor."""
        _claim(self._ranks, owners, frozen(places), frozen(fields))


@bare_kernel
def _claim(ranks: NDArray[np.int64], owners: Fields, places: NDArray[np.int32], fields: Fields) -> None:
    last = np.uint16(len(ranks) - 1)
    for at in range(len(places)):
        if places[at] >= 0:
            owner = owners[np.uint64(places[at])]
            better = ranks[min(fields[at], last)] < ranks[min(owner, last)]
            owners[np.uint64(places[at])] = fields[at] if better else owner
