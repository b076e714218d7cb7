"""VW's namespaces as fields, so that each gets a penalty of its own, as a table's columns do.

A feature's *namespace* is its name up to the last caret. So `city:Oslo` has one of its own, `^city^`.
"""

import collections
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fastsgd.core.jit import kernel
from fastsgd.core.rows import Rows, frozen
from fastsgd.features.hashing import hash_terms, hash_tokens
from fastsgd.features.tokens import strings
from fastsgd.io.columns import column_of, strings_of

_MOST, _LEAST_SHARE = 128, 0.02  # namespaces; and of the rows, that one must have as many features as
_CARET = ord("^")


def choose_namespaces(names: Sequence[str], rows: int, known: tuple[str, ...]) -> tuple[str, ...]:
    """Add to the `known` ones, from those of all the features of so many rows. One alone needs no field."""
    counts = collections.Counter(name[: name.rfind("^") + 1] for name in names)
    common = [own for own, count in counts.most_common(_MOST) if count > max(1, _LEAST_SHARE * rows)]
    chosen = [*known, *(own for own in common if own not in known)][:_MOST]
    return tuple(sorted(chosen)) if len(chosen) > 1 else ()


def find_fields(rows: Rows, names: pa.Array, namespaces: Sequence[str]) -> NDArray[np.uint16]:
    """Give the field of each entry of the rows' dictionary. The last field has all other namespaces."""
    entries = np.empty(len(rows.slots), np.int64)
    entries[rows.indices] = np.arange(len(rows.indices))
    whole = strings(names.take(column_of(entries)))
    ends = frozen(_find_ends(whole.data, whole.starts, whole.stops))
    found = hash_tokens(whole._replace(stops=ends), 0, tidy=False).hashes
    known = hash_terms(strings_of(namespaces))
    order = np.argsort(known)
    fields = order[np.searchsorted(known[order], found).clip(max=len(known) - 1)]
    return np.where(known[fields] == found, fields, len(known)).astype(np.uint16)


@kernel
def _find_ends(
    data: NDArray[np.uint8], starts: NDArray[np.int64], stops: NDArray[np.int64]
) -> NDArray[np.int64]:
    ends = stops.copy()
    for at in range(len(ends)):
        while ends[at] > starts[at] and data[ends[at] - 1] != _CARET:
            ends[at] -= 1
    return ends
