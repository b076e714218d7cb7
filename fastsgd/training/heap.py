"""Giving back to the system the memory that a step of a run has freed."""

import ctypes
from collections.abc import Callable, Iterator
from dataclasses import replace

import pyarrow as pa

from fastsgd.core.peak import peak_memory
from fastsgd.solve.position import Position
from fastsgd.stream.reading.budget import Budget
from fastsgd.training.scan import TrainingSet

_trim = getattr(ctypes.CDLL(None), "malloc_trim", lambda pad: 0)  # Only glibc has it.
_MANY_WEIGHTS = 4_000_000  # bytes, with their optimizer's state
_MANY_IN_BUDGET = 1 / 64  # the same, as a share of a small `memory`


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


def release_between_rounds(
    positions: Iterator[Position], release: Callable[[], None], budget: Budget
) -> Iterator[Position]:
    """A round that copies many weights frees its memory in pieces, which the next cannot use.

    With few weights, rounds are so short that getting the pages again would take a fifth of their time.
    """
    many = min(_MANY_WEIGHTS, _MANY_IN_BUDGET * budget.memory)
    for position in positions:
        yield position
        is_large = sum(trial.state.cells.nbytes for trial in position.trials) > many
        if position.buffer and is_large and peak_memory() > budget.memory:
            release()
