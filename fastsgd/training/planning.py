"""From the counted data, the settings and the resources to the plan of a run."""

from dataclasses import replace

import numpy as np

from fastsgd.solve.kernels.workspace import TILE
from fastsgd.stream.plan import (
    FEW_STRETCHES,
    LANE_BUFFER_BYTES,
    ROW_OVERHEAD,
    SMALL_BUFFER_BYTES,
    Plan,
    round_rows,
)
from fastsgd.stream.reading.budget import Budget
from fastsgd.training import defaults
from fastsgd.training.origin import RunOrigin
from fastsgd.training.scan import TrainingSet

_FEWEST_ROUNDS = 3
_ENTRY_BYTES = 32  # that a buffer's dictionary takes for a slot, beyond what a chunk's does


def _leave_dictionary(size: int, data: TrainingSet) -> int:
    """Give the bytes of a buffer that remain for rows. Its dictionary has at most the slots of their chunks."""
    if data.feed.in_memory:
        return size
    share = _ENTRY_BYTES * data.counts.entries / data.feed.rows / (data.feed.row_bytes + ROW_OVERHEAD)
    if data.features.hashed and not data.counts.entries:  # The first pass read only the labels.
        share = 1
    return int(max(size - _ENTRY_BYTES * data.footprint.slots, size / (1 + share)))


def make_plan(origin: RunOrigin, data: TrainingSet, budget: Budget, workers: int | None) -> Plan:
    """`workers` are a cluster's, of which the plan uses as many as the data is large enough for."""
    feed, rows, footprint, features = data.feed, data.feed.rows, data.footprint, data.features
    if origin.plan and (origin.plan.route, origin.plan.rows) == (feed.route, rows):
        return origin.plan
    settings = origin.candidates[0]
    batch = defaults.batch_size(origin.candidates, data)
    threads = budget.threads
    whitened = all(defaults.is_whitened(candidate, features) for candidate in origin.candidates)
    run = defaults.run(min(batch, rows), data.counts, features) if whitened and settings.shuffle else 1
    small = run >= TILE and feed.is_mixed and not workers

    def small_bytes(lanes: int) -> int:
        """Size a buffer that this many lanes split. Each copies the weights that the buffer needs."""
        least = max(SMALL_BUFFER_BYTES * -(-lanes // 2), 8 * lanes * batch * (feed.row_bytes + ROW_OVERHEAD))
        return int(
            max(least, 2 * replace(footprint, slots=footprint.slots * (not features.hashed)).bytes(lanes))
        )

    def plan(lanes: int, sharing: int = 1) -> Plan:
        size = _leave_dictionary(budget.buffer_bytes(footprint.bytes(lanes)), data)
        size = min(size, small_bytes(lanes)) if small else size
        # Lanes drift apart between two merges, and without slots a merge costs next to nothing.
        if sharing > 1 or (lanes > 1 and not features.slots):
            size = min(size, int(round_rows(rows, sharing) * (feed.row_bytes + ROW_OVERHEAD)))
        elif lanes > 1 and (rounds := min(2 * lanes, defaults.count_merges(data) // lanes)) > 1:
            size = min(size, int((rows / rounds + 2 * batch) * (feed.row_bytes + ROW_OVERHEAD)))
        return Plan.make(
            feed.route, rows, feed.row_bytes, size, batch, lanes, settings.shuffle, settings.seed
        )

    def count_lanes(threads: int) -> int:
        if plan(1).accumulates:  # Lanes then only share out a sum, which costs no accuracy.
            return threads
        return defaults.lanes(threads if settings.shuffle else 1, data, batch, whitened)

    # A thread that reads for itself holds a buffer, and the weights from before that buffer.
    room = _leave_dictionary(
        budget.buffer_bytes(footprint.bytes((1 if features.hashed else 2) * threads)), data
    )
    # The more rows share a dictionary, the fewer slots are copied and merged for each.
    a_round = (
        rows * (feed.row_bytes + ROW_OVERHEAD) / (max(_FEWEST_ROUNDS, threads) * threads) * features.hashed
    )
    most = int(np.clip(a_round, LANE_BUFFER_BYTES, 4 * LANE_BUFFER_BYTES))
    own = max(small_bytes(1), min(most, 2 * room // threads))
    fits = threads * own <= 2 * room and not plan(1).accumulates
    if small and feed.on_any_thread and fits and 1 < threads == count_lanes(threads):
        chosen = Plan.make(feed.route, rows, feed.row_bytes, own, batch, 1, True, settings.seed)
        chosen = replace(chosen, readers=threads, round_buffers=1 if features.hashed else max(1, room // own))
    else:
        # Decoding, or merging dictionaries, takes as long as learning one output, and gets half the threads.
        is_busy = feed.decodes or (features.hashed and not feed.in_memory and footprint.outputs == 1)
        # A lane that copies each buffer's slots keeps as much in the allocator as a thread that decodes.
        affordable = budget.decoders if features.hashed else threads
        lanes = count_lanes((max(1, min(affordable, threads // 2)) if is_busy else threads) * (workers or 1))
        readers = min(workers or 1, lanes)
        chosen = plan(footprint.count_lanes(lanes // readers, budget, feed.held_bytes), readers)
        if workers:
            share = int(np.clip(chosen.buffers // (8 * readers), 1, 8))
            if feed.decodes:  # A task decodes its first block from the start, so it should span several.
                spanning = 4 * max(data.counts.block_rows.values()) // chosen.buffer_rows
                share = max(share, min(spanning, chosen.buffers // readers))
            chosen = replace(chosen, readers=readers, round_buffers=share, on_cluster=True)
    if chosen.accumulates:
        return chosen
    readers = chosen.readers if chosen.batches >= chosen.buffers + chosen.readers else 1
    # Rows that are left out break up the runs.
    whole = not data.selection.leaves_rows_out and settings.negative_rate == 1
    return replace(
        chosen,
        readers=readers,
        buffers=-(-chosen.buffers // readers) * readers,  # Every reader gets as many as the others.
        run=run,
        in_place=bool(run >= TILE and whole and feed.has_columns and footprint.outputs == 1),
        stretches=FEW_STRETCHES if small else chosen.stretches,
    )
