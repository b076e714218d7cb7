"""From the counted data and the resources to buffers, lanes and workers."""

from dataclasses import replace

from fastsgd.kernels.workspace import Shape
from fastsgd.settings import Settings
from fastsgd.stream.feeds import Feed
from fastsgd.stream.intake import Intake
from fastsgd.stream.plan import ROW_OVERHEAD, Plan
from fastsgd.training import defaults
from fastsgd.training.cluster_intake import round_rows


def make_plan(
    settings: Settings,
    intake: Intake,
    feed: Feed,
    shape: Shape,
    footprint: defaults.Footprint,
    workers: int | None,
) -> tuple[Plan, int | None]:
    """The plan, and how many of a cluster's workers the data is large enough to use."""
    budget, rows = intake.budget, feed.rows
    batch = defaults.batch_size(settings, rows)

    def plan(lanes: int, sharing: int = 1) -> Plan:
        size = budget.buffer_bytes(footprint.bytes(shape.sparse, lanes))
        if sharing > 1:
            size = min(size, int(round_rows(rows, sharing) * (intake.row_bytes + ROW_OVERHEAD)))
        return Plan.make(
            feed.route, rows, intake.row_bytes, size, batch, lanes, settings.shuffle, settings.seed
        )

    # Decoding takes more time than learning, so a source that is streamed keeps half the threads for it.
    threads = max(1, budget.threads // 2) if feed.route == "direct" else budget.threads
    lanes = threads * (workers or 1)
    if not plan(1).accumulates:  # Where it does, lanes only share out a sum, which costs no accuracy.
        nonzeros = intake.survey.nonzeros or rows * len(intake.reader.features.categorical)
        lanes = defaults.lanes(lanes if settings.shuffle else 1, rows, nonzeros, shape, batch)
    used = min(workers or 1, lanes)
    chosen = plan(footprint.lanes(lanes // used, shape.sparse, intake.held_bytes), used)
    if not chosen.accumulates:  # Every worker gets as many buffers as the others.
        chosen = replace(chosen, buffers=min(chosen.batches, -(-chosen.buffers // used) * used))
    return chosen, workers and used
