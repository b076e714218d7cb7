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
from fastsgd.metrics.comparison.entrant import Entrant
from fastsgd.metrics.comparison.paired import EntrantScores, measure_pairs
from fastsgd.metrics.comparison.result import Comparison
from fastsgd.render.progress import Progress

_BYTES_A_SCORE = 2000  # Of the budget, for each score of a block. Its temporaries take about a tenth of that.


def packed(block: EntrantScores) -> pa.RecordBatch:
    columns = {f"scores {at}": column_of(each) for at, each in enumerate(block.scores)}
    columns["truth"] = column_of(block.truth.astype(np.int16))
    if block.weights is not None:
        columns["weights"] = column_of(block.weights)
    return pa.RecordBatch.from_pydict(columns)


def unpacked(batch: pa.RecordBatch) -> EntrantScores:
    names = batch.schema.names
    return EntrantScores(
        values_of(batch["truth"]),
        [
            values_of(batch[name].flatten()).reshape(len(batch), -1)
            for name in names
            if name.startswith("scores")
        ],
        values_of(batch["weights"]) if "weights" in names else None,
    )


class PairedRows(contextlib.AbstractContextManager["PairedRows"]):
    """`share` is the memory that each entrant's own metrics may take."""

    def __init__(self, entrants: Mapping[Any, Entrant], resources: Resources) -> None:
        self._entrants, self._resources, self._rows = entrants, resources, 0
        self.share = resources.memory // 2 // len(entrants)
        self._spool = Spool(resources.temp_dir)

    def __exit__(self, *error: object) -> None:
        self._spool.close()

    def add(self, block: EntrantScores) -> None:
        if len(block.truth):
            self._spool.add(packed(block))
            self._rows += len(block.truth)

    def result(self, reports: Sequence[Any], notes: Sequence[str]) -> Comparison:
        """`reports` are of these very rows."""
        outputs = [
            list(each.per_class.values()) if isinstance(each, MulticlassReport) else [each]
            for each in reports
        ]
        with Progress(self._resources.progress) as progress:
            progress.stage("Pairing", self._rows)
            found = measure_pairs(
                list(self._entrants.values()), outputs, self._blocks(progress), self._resources.memory // 4
            )
        names = self._entrants
        return Comparison(dict(zip(names, reports, strict=True)), dict(zip(names, found, strict=True)), notes)

    def _blocks(self, progress: Progress) -> Iterator[EntrantScores]:
        for batch in self._spool.batches():
            step = max(256, self._resources.memory // _BYTES_A_SCORE // batch.column(0).type.list_size)
            for first in range(0, len(batch), step):
                yield unpacked(batch.slice(first, step))
            progress.advance(len(batch))
