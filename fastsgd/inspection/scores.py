"""The metrics of a file of labels and scores, from any model."""

import contextlib
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fastsgd.dataset import Dataset
from fastsgd.errors import DataError, SettingError, listing, option, quoted
from fastsgd.features.binding import Use
from fastsgd.features.classes import Classes, find_positive, object_to_none
from fastsgd.features.faults import RowFaults
from fastsgd.features.kinds import kind_of
from fastsgd.features.labels import Label, LabelEncoder, encode_weights, match, ordered
from fastsgd.features.numbers import as_floats, decoded, list_lengths
from fastsgd.metrics import BinaryMetrics, GroupedMetrics, Report
from fastsgd.reading.budget import Budget
from fastsgd.reading.tables import TableChunk, TableReader
from fastsgd.render.progress import Progress
from fastsgd.resources import Resources
from fastsgd.sinks.spool import Spool
from fastsgd.sources import packed
from fastsgd.sources.columns import as_mask, column_of, values_of


def measure(
    data: Dataset,
    kind: str,
    column: str,
    resources: Resources,
    threshold: float | None = None,
    exact: bool = False,
    group_by: str | None = None,
) -> Report:
    """The report on the scores in `column`, which are of this `kind`: "logit", "probability" or "score"."""
    make: Any = BinaryMetrics._within if group_by is None else GroupedMetrics
    metrics = make(kind, resources.memory // 2, threshold=threshold, exact=exact, temp_dir=resources.temp_dir)
    scores = _ScoreFile(data, kind, column, group_by)
    # Which label is positive may be known only once both have been seen. Until then, rows wait on disk.
    with (
        Progress(resources.progress) as progress,
        contextlib.closing(
            scores.reader.scan(Budget.of(resources), scores.uses, progress, "Measuring")
        ) as scan,
        contextlib.ExitStack() as stack,
    ):
        waiting = None
        for table in scan:
            batch = scores.checked(table)
            if scores.positive is None and len(scores.encoder.labels) < 2:
                waiting = waiting or stack.enter_context(contextlib.closing(Spool(resources.temp_dir)))
                waiting.add(batch)
            else:
                scores.add(batch, metrics)
        classes = scores.classes()
        for batch in waiting.batches() if waiting else ():
            scores.add(batch, metrics)
    notes = [scores.reader.skipped_note] if scores.reader.skipped else []
    if scores.reader.weight in scores.reader.columns.types:
        notes.append(f"Rows are weighted by the column {quoted(scores.reader.weight)}.")
    counts = {"skipped_rows": scores.reader.skipped} if scores.reader.skipped else None
    return metrics.result()._annotated(classes=classes, notes=notes, counts=counts)


def _object_to_third(label: Label, seen: Any) -> str | None:
    if len(seen) < 2:
        return None
    return (
        f"the label {quoted(label)} is a third class, after {listing(seen)}. "
        f"Correct it, or name the positive label with {option('positive')}."
    )


class _ScoreFile:
    def __init__(self, data: Dataset, kind: str, column: str, group_by: str | None) -> None:
        expected = tuple(name for name in (column, group_by) if name and not name.lstrip("-").isdecimal())
        reader = self.reader = TableReader(data, expected)
        if reader.label is None:
            raise DataError(
                f"{reader.name} has no labels. Name their column with {option('label')}, "
                f"or give them separately with {option('y')}."
            )
        self._label, self._kind, self.positive = reader.label, kind, data._positive
        self._column = reader.columns.names.get(column, kind) if reader.columns.kind == "table" else column
        if self._column == reader.label and reader.columns.kind == "table":
            raise SettingError(f"Column {quoted(self._column)} is given for both the labels and the scores.")
        if group_by is not None and reader.columns.kind == "sparse":
            reader.columns.require_table("group_by")
        self._group = None if group_by is None else reader.columns.names.get(group_by, "group_by")
        uses: dict[str | None, Use] = {
            self._group: "string" if self._group and reader.use(self._group) == "string" else "any",
            reader.weight: "number",
            self._column: "number",
            reader.label: reader.use(reader.label),
        }
        self.uses = {name: use for name, use in uses.items() if name in reader.columns.types}
        if reader.columns.kind == "sparse" and not column.removeprefix("c").isdecimal():
            raise SettingError(f"{reader.name} has indices, not columns. Give one, as in {option(kind, 1)}.")
        self.encoder = LabelEncoder(_object_to_third if self.positive is None else object_to_none)
        self._found = reader.columns.kind == "table"

    def checked(self, table: TableChunk) -> pa.RecordBatch:
        """The good rows' label codes, scores, weights and groups."""
        scores, faults, name = self._scores(table), table.faults, self._column
        faults.flag(np.isnan(scores), lambda row: ("the score is missing or NaN", name))
        faults.flag(np.isinf(scores), lambda row: ("the score is infinite", name))
        if self._kind == "probability":
            hint = f"is outside [0, 1] (other scores go in {option('logit')} or {option('score')})"
            faults.flag(
                (scores < 0) | (scores > 1), lambda row: (f"the probability {scores[row]} {hint}", name)
            )
        columns = {"scores": column_of(scores)}
        if self.reader.weight is not None and len(
            weights := table.checked(self.reader.weight, encode_weights)
        ):
            columns["weights"] = column_of(weights)
        columns["codes"] = column_of(table.checked(self._label, self.encoder.encode))
        if self._group is not None:
            columns["groups"] = decoded(table.columns[self._group])
        return TableChunk(table.part, table.rows, columns, faults).good()

    def _scores(self, table: TableChunk) -> NDArray[Any]:
        """A column; or in sparse rows one index or feature, which is 0 where it is left out."""
        if self.reader.columns.kind == "table":
            values = table.columns[self._column]
            if kind_of(values.type) == "string":  # The usual advice, to make it categories, does not apply.
                return as_floats(values, self._column, _word_faults(table.faults, values, self._column))
            return as_floats(values, self._column, table.faults)
        if self.reader.columns.kind == "sparse":
            keys = table.columns[packed.INDICES]
            chosen = values_of(keys.flatten()) == int(self._column.removeprefix("c"))
        else:
            keys, name = table.columns[packed.NAMES], self._column
            chosen = as_mask(
                pc.match_substring_regex(keys.flatten(), _pattern(name if "^" in name else f"^{name}"))
            )
        self._found |= bool(chosen.any())
        owners = np.repeat(np.arange(table.rows), list_lengths(keys))
        stored = as_floats(table.columns[packed.VALUES].flatten(), packed.VALUES, table.faults)
        return np.bincount(owners[chosen], stored[chosen], table.rows).astype(np.float64)

    def add(self, batch: pa.RecordBatch, metrics: Any) -> None:
        if not batch.num_rows:
            return
        labels, names = self.encoder.labels, batch.schema.names
        positive = ordered(labels)[1] if self.positive is None else self.positive
        truth = np.array([match(positive, [label]) is not None for label in labels])
        if self.positive is None:
            truth = np.array([label is positive for label in labels])
        metrics.update(
            truth[values_of(batch["codes"])],
            values_of(batch["scores"]),
            values_of(batch["weights"]) if "weights" in names else None,
            *([batch["groups"]] if "groups" in names else []),
        )

    def classes(self) -> list[Label] | None:
        """Their names, once all rows have been read. A lone label of the usual kind shows its own class."""
        labels, where = self.encoder.labels, self.reader.name
        if not labels:
            raise self.reader.no_rows(" to measure")
        if not self._found:
            raise DataError(
                f"{where} has no feature {quoted(self._column)} for {option(self._kind).rstrip('=')}."
            )
        if self.positive is not None:
            find_positive(self.positive, labels, where)
        if len(labels) > 1:
            return Classes.of(labels, self.positive, where).names
        if self.positive is None:
            if match(labels[0], [-1, 0, 1]) is None:
                raise DataError(
                    f"{where} has only one class: every label is {listing(labels)}. Check the column."
                )
            self.positive = 1
        return None


def _pattern(name: str) -> str:
    return "^" + "".join(f"\\x{{{ord(character):x}}}" for character in name) + "$"


def _word_faults(faults: RowFaults, values: pa.Array, name: str) -> RowFaults:
    """Flag the cells that are not numbers. Gives faults that only mark, for reading the rest."""
    quiet = RowFaults(faults.origin, skip=True)
    as_floats(values, name, quiet)
    if quiet.bad is not None:
        faults.flag(quiet.bad, lambda row: (f"the score {quoted(values[row].as_py())} is not a number", name))
    return quiet
