"""The rows of a comparison. They are ranked as they come, and wait on disk to be paired."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from fastsgd.core.resources import Resources
from fastsgd.io.columns import column_of, values_of
from fastsgd.io.spool import Spool
from fastsgd.metrics import MulticlassReport
from fastsgd.metrics.comparison.paired import ComparedModel, ComparedRows, measure_pairs
from fastsgd.metrics.comparison.result import Comparison
from fastsgd.render.progress import Progress

_BYTES_A_SCORE = 2000  # Of the budget, for each score of a block. Its temporaries take about a tenth of that.


def pack(block: ComparedRows) -> pa.RecordBatch:
    columns = {f"scores {at}": column_of(scores) for at, scores in enumerate(block.scores)}
    columns["truth"] = column_of(block.truth.astype(np.int16))
    if block.weights is not None:
        columns["weights"] = column_of(block.weights)
    return pa.RecordBatch.from_pydict(columns)


def unpack(batch: pa.RecordBatch) -> ComparedRows:
    names = batch.schema.names
    return ComparedRows(
        values_of(batch["truth"]),
        [
            values_of(batch[name].flatten()).reshape(len(batch), -1)
            for name in names
            if name.startswith("scores")
        ],
        values_of(batch["weights"]) if "weights" in names else None,
    )


class PairedRows(contextlib.AbstractContextManager["PairedRows"]):
    """`share` is the memory that each model's own metrics may take."""

    def __init__(self, models: Mapping[Any, ComparedModel], resources: Resources) -> None:
        self._models, self._resources, self._rows = models, resources, 0
        self.share = resources.memory // 2 // len(models)
        self._spool = Spool(resources.temp_dir)

    def __exit__(self, *error: object) -> None:
        self._spool.close()

    def add(self, block: ComparedRows) -> None:
        if len(block.truth):
            self._spool.add(pack(block))
            self._rows += len(block.truth)

    def result(self, reports: Sequence[Any], notes: Sequence[str]) -> Comparison:
        """`reports` are of these very rows."""
        outputs = [
            list(report.per_class.values()) if isinstance(report, MulticlassReport) else [report]
            for report in reports
        ]
        with Progress(self._resources.progress) as progress:
            progress.stage("Pairing", self._rows)
            found = measure_pairs(
                list(self._models.values()), outputs, self._blocks(progress), self._resources.memory // 4
            )
        names = self._models
        return Comparison(dict(zip(names, reports, strict=True)), dict(zip(names, found, strict=True)), notes)

    def _blocks(self, progress: Progress) -> Iterator[ComparedRows]:
        for batch in self._spool.batches():
            outputs = batch.column(0).type.list_size
            step = max(min(256, (1 << 19) // outputs), self._resources.memory // _BYTES_A_SCORE // outputs)
            for first in range(0, len(batch), step):
                yield unpack(batch.slice(first, step))
            progress.advance(len(batch))
