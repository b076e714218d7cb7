"""Choosing `hash_bits`. Memory follows the slots in use, so the hash is as wide as it can be while those fit."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastsgd.core.errors import DataError, option, warn
from fastsgd.core.resources import format_bytes, memory_option
from fastsgd.core.rows import Rows
from fastsgd.core.settings import MAX_HASH_BITS
from fastsgd.model.fitted import Fitted
from fastsgd.stream.counting import count_distinct
from fastsgd.stream.reading.budget import MIN_BUFFERS, Budget
from fastsgd.training.scan import Context, TrainingSet

_SHARE = 0.4  # of the budget, that the models may take for the sake of fewer collisions
CROWDED = 0.1  # of the slots in use, at which a continued model gets more
_MOST_DROWNED = 0.2


class SlotTable(NamedTuple):
    bits: int
    expected: int  # slots in use
    most: int  # that memory holds


def size_table(
    data: TrainingSet, sample: Rows, given: int | None, earlier: Fitted | None, context: Context
) -> SlotTable:
    """`sample` has as many hashed slots as there can be."""
    budget, footprint = context.budget, data.footprint
    spare = budget.working - data.feed.held_bytes - MIN_BUFFERS
    most, fitting = (footprint.count_slots(room) for room in (spare, min(spare, _SHARE * budget.memory)))
    distinct = data.counts.distinct or _find_distinct(data, sample, given, fitting, context)
    old_bits, old = 1, 0
    if earlier and earlier.features.hashed:
        old_bits, old = earlier.features.hashed_slots.bit_length() - 1, len(earlier.linear.slots)
        distinct *= 1 - earlier.linear.knows(sample.slots & np.uint32(2**old_bits - 1)).sum() / max(
            len(sample.slots), 1
        )

    def count_used(bits: int) -> int:
        """Each earlier slot is copied to all those that its features could now have."""
        copied = min(2**bits, old << bits - old_bits)
        return round(copied - (2**bits - copied) * math.expm1(-distinct / 2**bits)) + data.features.reserved

    widest = MAX_HASH_BITS
    if old:  # Throwing n features into m slots leaves m * exp(-n / m) of them empty.
        known = -(2**old_bits) * math.log1p(-min(old / 2**old_bits, 0.999))
        widest = int(np.clip(math.ceil(math.log2((known + distinct) / CROWDED)), old_bits, widest))
    bits = given or next(
        (bits for bits in range(widest, old_bits, -1) if count_used(bits) <= fitting), old_bits
    )
    if not given and not old and bits < widest and _share_drowned(sample, bits) > _MOST_DROWNED:
        # The buffers yield their room. The values may be uncounted by now, so the table must fit when full.
        bits = max(bits, max(most - data.features.reserved, 0).bit_length() - 1)
        _check_collisions(data, sample, bits, budget)
    if given and not old and (drowned := _share_drowned(sample, bits)) > _MOST_DROWNED:
        warn(
            f"The hashed slots are crowded: with {option('hash_bits', bits)}, {drowned:.0%} of the values share one "
            "with a commoner value. Give more bits, or leave the choice to the engine."
        )
    replace(footprint, slots=count_used(bits)).check(budget)
    return SlotTable(bits, count_used(bits), max(count_used(bits), most))


def _check_collisions(data: TrainingSet, sample: Rows, bits: int, budget: Budget) -> None:
    if (drowned := _share_drowned(sample, bits)) > _MOST_DROWNED:
        slots = 2 * int(np.count_nonzero(sample.count_uses() > 1)) + data.features.reserved
        needed = replace(data.footprint, slots=slots).bytes()
        enough = max(needed / _SHARE, (needed + MIN_BUFFERS) * 4)
        raise DataError(
            f"A memory budget of {format_bytes(budget.memory)} leaves room for {2**bits:,} hashed slots, so few that "
            f"{drowned:.0%} of the values would share one with a commoner value. {memory_option(enough)} would do. "
            f"To train with so few all the same, give {option('hash_bits', bits)}."
        )


def _find_distinct(
    data: TrainingSet, sample: Rows, bits: int | None, fitting: int, context: Context
) -> float:
    """Tell how many hashed features there are, where the first pass read only the labels.

    The sample can overstate them many times over, as that of a log sorted by time does, so the hash is never narrowed
    on its word alone. Past twice the slots that fit, their number hardly matters.
    """
    estimate = _estimate_distinct(sample, data.feed.rows, len(data.features.fields))
    if min(estimate, 2 ** (bits or MAX_HASH_BITS)) <= fitting:
        return estimate
    most = 2 * fitting
    counted = count_distinct(data.reader, context.budget, context.executor, context.progress, most)
    return counted if counted <= most else max(estimate, most)


def _estimate_distinct(sample: Rows, rows: int, fields: int) -> float:
    """Carry on each field's growth from half of the sample to all of it, as a power of the rows (Heaps' law).

    Common values can hide a stream of new ones, as words hide numbers, so the values that came once are carried on
    too, by the power that those which came twice imply.
    """
    uses, early, more = (
        sample.count_uses(),
        sample.slice(0, (len(sample) + 1) // 2).count_uses(),
        rows / len(sample),
    )
    half, whole, once, twice = (
        np.bincount(sample.fields, marks, fields).clip(1)
        for marks in (early > 0, uses > 0, uses == 1, uses == 2)
    )
    power = (1 - 2 * twice / once).clip(0.01)
    from_rare = whole + once * (more**power - 1) / power
    return float(np.maximum(whole * more ** np.log2(whole / half).clip(0, 1), from_rare).sum())


def _share_drowned(sample: Rows, bits: int) -> float:
    """Find the share of the values that repeat, which would fall into a slot with a commoner one."""
    uses = sample.count_uses().astype(np.int64)
    _, slots = np.unique(sample.slots[uses > 1] & np.uint32(2**bits - 1), return_inverse=True)
    uses, commonest = uses[uses > 1], np.zeros(len(slots), np.int64)
    np.maximum.at(commonest, slots, uses)
    return float((uses.sum() - commonest.sum()) / max(len(sample.indices), 1))
