"""What text columns add to margins, straight from their hashes.

Most pairs of words occur once in a chunk, so the dictionary that training needs would cost scoring more than all
else. Text is hashed a piece at a time instead, and each piece is looked up while it is in the processor's cache.
"""

import itertools
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.jit import bare_kernel
from fastsgd.core.simd.memory import prefetch
from fastsgd.features.binding import Binding
from fastsgd.features.encode import table_of
from fastsgd.features.hashing import column_of_field, hash_column
from fastsgd.features.ngrams import Ngrams, find_ngrams
from fastsgd.features.spec import Features
from fastsgd.io.base import Chunk
from fastsgd.model.linear import Floats, Linear
from fastsgd.stream.reading.pieces import count_swelling, measure_texts

_PIECE = 2**20  # bytes of words
_AHEAD = 48  # features, whose trips to memory overlap
_u = np.uint64


class TextMargins:
    """A reader of `other_features` leaves the text columns to this. Threads may share it."""

    def __init__(self, features: Features, linear: Linear) -> None:
        self._features = self.other_features = features
        if not features.text:
            return
        self.other_features = replace(features, ngrams=tuple(Ngrams(name, 0) for name in features.text))
        self._index, self._weights = linear.index, linear.by_slot

    def add(self, chunk: Chunk, span: slice, binding: Binding, margins: Floats) -> NDArray[np.int64]:
        """Add to the margins of these rows.

        Count for each text column its features that are new to the model, all its features, and the rows with any.
        """
        features = self._features
        counts, binding = np.zeros((3, len(features.text)), np.int64), replace(binding, features=features)
        for at, name in enumerate(features.text):
            column = column_of_field(table_of(chunk, list(binding.columns.get(name, ()))), binding, name)[
                span
            ]
            sizes = measure_texts(column) * count_swelling(find_ngrams(features.ngrams, name))
            starts = np.unique((np.cumsum(sizes) - sizes) // _PIECE, return_index=True)[1].tolist()
            for start, stop in itertools.pairwise([*starts, len(column)]):
                hashes, indptr, values, _ = hash_column(column[start:stop], name, binding, chunk.origin)
                assert indptr is not None
                places = self._index.find(hashes, features.hashed_slots - 1)
                counts[:, at] += np.array(
                    [np.count_nonzero(places < 0), len(hashes), np.count_nonzero(np.diff(indptr))]
                )
                amounts = np.empty(0, np.float32) if values is None else values
                _add_weights(indptr, places, amounts, self._weights, margins[start:stop])
        return counts


@bare_kernel
def _add_weights(
    indptr: NDArray[np.int64],
    places: NDArray[np.int32],
    values: NDArray[np.float32],
    weights: Floats,
    margins: Floats,
) -> None:
    last, outputs = _u(len(places) - 1), margins.shape[1]
    for row in range(len(margins) if len(weights) else 0):
        total = 0.0
        for at in range(_u(indptr[row]), _u(indptr[row + 1])):
            place, ahead = np.int64(places[at]), np.int64(places[min(at + _u(_AHEAD), last)])
            prefetch(weights, (ahead & ~(ahead >> 63)) * outputs)
            value = (np.float64(values[at]) if len(values) else 1.0) * ((place >> 63) + 1)
            if outputs == 1:
                total += weights[_u(place & ~(place >> 63)), 0] * value
            elif place >= 0:
                for output in range(_u(outputs)):
                    margins[row, output] += weights[_u(place), output] * value
        margins[row, 0] += total
