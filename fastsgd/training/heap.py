"""Giving back to the system the memory that a step of a run has freed."""

import ctypes
from dataclasses import replace

import pyarrow as pa

from fastsgd.core.peak import peak_memory
from fastsgd.stream.reading.budget import Budget
from fastsgd.training.scan import TrainingSet

_trim = getattr(ctypes.CDLL(None), "malloc_trim", lambda pad: 0)  # Only glibc has it.


def release_freed_memory(data: TrainingSet, budget: Budget) -> None:
    """Arrow keeps the pages that it has freed, and so does glibc for each thread. None can use another's.

    Giving them back goes through the caller's heap too, and they are slow to get again. So a small run does
    without, and glibc keeps its own for as long as the process is within the budget.
    """
    models = replace(data.footprint, slots=max(data.footprint.slots, int(data.counts.distinct)))
    if not data.feed.in_memory or data.feed.held_bytes + models.bytes() > budget.memory / 8:
        pa.default_memory_pool().release_unused()
        if peak_memory() > budget.memory:
            _trim(ctypes.c_size_t(0))
