"""Learning from the caller's own memory."""

from dataclasses import replace

import numpy as np

from fastsgd.features.labels import LabelEncoder
from fastsgd.stream.counts import Counts
from fastsgd.stream.feeds import Feed, MemoryFeed
from fastsgd.stream.reading.budget import Budget
from fastsgd.stream.reading.reader import Reader


def borrow(reader: Reader, encoder: LabelEncoder, budget: Budget, room: int) -> tuple[Feed, Counts] | None:
    """The caller's own array or sparse matrix, where the kernel can use it without a copy."""
    part, count = reader.parts[0], reader.rows or 0
    if (
        len(reader.parts) > 1
        or not part.in_memory
        or reader.features.hashed
        or reader.features.expanded
        or count >= 2**32
    ):
        return None
    request, binding = reader.request(0, budget), reader.bindings[0]
    head = part.take(np.array([0]), np.array([min(count, 2)]), request)
    extra = 16.0 * count  # for labels and weights
    if head.matrix is not None and reader.features.kind == "columns":
        usable = head.matrix.dtype == reader.dtype and head.matrix.flags.c_contiguous
        if not (usable and head.matrix.base is not None and binding.takes_all(head.matrix.shape[1])):
            return None
    elif head.sparse is not None and reader.features.kind == "indexed":
        _, indices, values = head.sparse
        copied = 4 * (indices.base is None) + 4 * (values.dtype != np.float32) + 8 * (values.base is None)
        extra += count * (16 + copied * getattr(part, "row_bytes", 0) / (4 + values.itemsize))
    else:
        return None
    if extra > room:
        return None
    starts, lengths = np.array([0]), np.array([count])
    chunk = part.take(starts, lengths, request)
    encoded = reader.encode(reader.refs[0], chunk, features=chunk.matrix is None)
    reader.label(encoded, encoder, starts, lengths)
    # The kernel notices an infinity, so a matrix needs no pass of its own.
    rows = encoded.rows if chunk.matrix is None else replace(encoded.rows, dense=chunk.matrix)
    counts = Counts()
    counts.add(encoded, rows)
    return MemoryFeed(rows, int(extra)), counts
