"""Many ranges of a local file in one call, which holds no GIL: a shuffled buffer takes tens of thousands."""

import contextlib
import itertools
import os
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import types
from numpy.typing import NDArray

from fastsgd.core.jit import bare_kernel

Numbers = NDArray[np.int64]

_BYTES_IN_FLIGHT = 8_000_000
_ADVICE_BYTES = 2**20  # Linux heeds only so much of one piece of advice.
_WILL_NEED = getattr(os, "POSIX_FADV_WILLNEED", 0)
_PROBES = 4
_pread = types.ExternalFunction("pread", types.intp(types.intc, types.intp, types.intp, types.int64))
_fadvise = types.ExternalFunction(
    "posix_fadvise", types.intc(types.intc, types.int64, types.int64, types.intc)
)


def read_exactly(descriptor: int, offset: int, into: memoryview) -> bool:
    """Fill `into` from `offset`. False if the file ends first."""
    while len(into):
        count = os.preadv(descriptor, [into], offset)
        if count == 0:
            return False
        offset, into = offset + count, into[count:]
    return True


def read_ranges(
    descriptor: int, offsets: Numbers, sizes: Numbers, into: NDArray[Any], scattered: bool = False
) -> bool:
    """Fill the contiguous array `into` with these byte ranges, end to end. False if the file ends first."""
    return read_each(descriptor, offsets[None], sizes[None], [into], scattered)


def read_each(
    descriptor: int, offsets: Numbers, sizes: Numbers, arrays: Sequence[NDArray[Any]], scattered: bool = False
) -> bool:
    """`read_ranges` for several arrays, each with its row of `offsets` and `sizes`.

    For `scattered` ranges the system is told which come next, so that several reads are in flight, and not
    to read ahead: that would fetch the neighbours of every range, which are needed only much later.
    `O_DIRECT` would cost far less CPU time, but leave nothing in the page cache for the next epoch or run.
    """
    room = [array.nbytes if array.flags.c_contiguous and array.flags.writeable else 0 for array in arrays]
    if sizes.min(initial=0) < 0 or (sizes.sum(axis=1) > room).any():
        raise ValueError("The ranges do not fit the arrays.")
    if offsets.size == 1:
        return read_exactly(descriptor, offsets.item(), _bytes(arrays[0])[: sizes.item()])
    places = np.cumsum(sizes, axis=1) - sizes
    addresses = places + np.array([array.ctypes.data for array in arrays], np.int64)[:, None]
    # A range of every array, then the next of each: that is their order in a file of record batches.
    reads = np.ascontiguousarray(np.stack([offsets.T, sizes.T, addresses.T], axis=-1), np.int64).reshape(
        -1, 3
    )
    cuts, advises = [0, len(reads)], scattered and offsets.shape[1] > 1 and _is_cold(descriptor, reads)
    if advises:
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_RANDOM)
        cuts[1:1] = (1 + np.flatnonzero(np.diff(np.cumsum(reads[:, 1]) // _BYTES_IN_FLIGHT))).tolist()
        _announce(descriptor, reads[: cuts[1]])
    for (at, stop), further in zip(itertools.pairwise(cuts), [*cuts[2:], len(reads)], strict=True):
        if advises:
            _announce(descriptor, reads[stop:further])
        while (at := at + _read_all(descriptor, reads[at:stop])) < stop:
            # Python reads again what came short or failed, and so raises the system's own error.
            number, array = divmod(at, len(arrays))
            piece = _bytes(arrays[array])[places[array, number] :][: reads[at, 1]]
            if not read_exactly(descriptor, reads[at, 0], piece):
                return False
            at += 1
    return True


def _bytes(array: NDArray[Any]) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


def _is_cold(descriptor: int, reads: Numbers) -> bool:
    """Whether advice is worth its cost, which for ranges in the page cache is a third of reading them."""
    if sys.platform != "linux" or not len(reads):
        return False
    with contextlib.suppress(OSError, AttributeError):
        for offset, size, _ in reads[:: -(-len(reads) // _PROBES)].tolist():
            os.preadv(descriptor, [bytearray(1)], offset + size // 2, os.RWF_NOWAIT)
        return False
    return True


@bare_kernel
def _read_all(descriptor: int, reads: Numbers) -> int:
    """How many of these reads were made in full, before the first that was not."""
    for at in range(len(reads)):
        offset, size, address = reads[at, 0], reads[at, 1], reads[at, 2]
        if size and _pread(descriptor, address, size, offset) != size:
            return at
    return len(reads)


@bare_kernel
def _announce(descriptor: int, reads: Numbers) -> None:
    for at in range(len(reads)):
        offset, size = reads[at, 0], min(reads[at, 1], 2 * _BYTES_IN_FLIGHT)
        for start in range(0, size, _ADVICE_BYTES):
            _fadvise(descriptor, offset + start, min(_ADVICE_BYTES, size - start), _WILL_NEED)
