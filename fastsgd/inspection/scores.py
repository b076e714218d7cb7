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
from fastsgd.features.faults import Faults
from fastsgd.features.kinds import kind_of
from fastsgd.features.labels import Label, LabelEncoder, encode_weights, match, ordered
from fastsgd.features.numbers import as_floats, decoded, list_lengths
from fastsgd.metrics import BinaryMetrics, GroupedMetrics, Report
from fastsgd.reading.budget import Budget
from fastsgd.reading.raw import RawReader, RawRows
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
    job = _Scores(data, kind, column, group_by)
    # Which label is positive may be known only once both have been seen. Until then, rows wait on disk.
    with (
        Progress(resources.progress) as progress,
        contextlib.closing(job.reader.scan(Budget.of(resources), job.uses)) as scan,
        contextlib.ExitStack() as stack,
    ):
        progress.stage("Measuring", job.reader.rows)
        waiting = None
        for rows in scan:
            batch = job.checked(rows)
            if job.positive is None and len(job.book.labels) < 2:
                waiting = waiting or stack.enter_context(contextlib.closing(Spool(resources.temp_dir)))
                waiting.add(batch)
            else:
                job.add(batch, metrics)
            progress.advance(rows.rows)
        classes = job.classes()
        for batch in waiting.batches() if waiting else ():
            job.add(batch, metrics)
    notes = [f"{job.skipped:,} bad rows were skipped. The first: {job.first_skipped}"] if job.skipped else []
    if job.reader.weight in job.reader.types:
        notes.append(f"Rows are weighted by the column {quoted(job.reader.weight)}.")
    counts = {"skipped_rows": job.skipped} if job.skipped else None
    return metrics.result()._annotated(classes=classes, notes=notes, counts=counts)


def _object_to_third(label: Label, seen: Any) -> str | None:
    if len(seen) < 2:
        return None
    return (
        f"the label {quoted(label)} is a third class, after {listing(seen)}. "
        f"Correct it, or name the positive label with {option('positive')}."
    )


class _Scores:
    def __init__(self, data: Dataset, kind: str, column: str, group_by: str | None) -> None:
        expected = tuple(name for name in (column, group_by) if name and not name.lstrip("-").isdecimal())
        reader = self.reader = RawReader(data, expected)
        if reader.label is None:
            raise DataError(
                f"{reader.name} has no labels. Name their column with {option('label')}, "
                f"or give them apart with {option('y')}."
            )
        self._label, self._kind, self.positive = reader.label, kind, data._positive
        self._column = reader.names.get(column, kind) if reader.kind == "table" else column
        if self._column == reader.label and reader.kind == "table":
            raise SettingError(f"Column {quoted(self._column)} is given for both the labels and the scores.")
        if group_by is not None and reader.kind == "sparse":
            raise DataError(f"{reader.name} has no columns for {option('group_by')} to name. Leave it out.")
        self._group = None if group_by is None else reader.names.get(group_by, "group_by")
        uses: dict[str | None, Use] = {
            self._group: "string" if self._group and reader.use(self._group) == "string" else "any",
            reader.weight: "number",
            self._column: "number",
            reader.label: "any",
        }
        self.uses = {name: use for name, use in uses.items() if name in reader.types}
        if reader.kind == "sparse" and not column.removeprefix("c").isdecimal():
            raise SettingError(f"{reader.name} has indices, not columns. Give one, as in {option(kind, 1)}.")
        self.book = LabelEncoder(_object_to_third if self.positive is None else object_to_none)
        self._found = reader.kind == "table"
        self.skipped = 0
        self.first_skipped: str | None = None

    def checked(self, rows: RawRows) -> pa.RecordBatch:
        """The good rows' label codes, scores, weights and groups."""
        scores, faults, name = self._scores(rows), rows.faults, self._column
        faults.flag(np.isnan(scores), lambda row: ("the score is missing or NaN", name))
        faults.flag(np.isinf(scores), lambda row: ("the score is infinite", name))
        if self._kind == "probability":
            hint = f"is outside [0, 1] (other scores go in {option('logit')} or {option('score')})"
            faults.flag(
                (scores < 0) | (scores > 1), lambda row: (f"the probability {scores[row]} {hint}", name)
            )
        columns = {"scores": column_of(scores)}
        if self.reader.weight is not None and len(
            weights := rows.checked(self.reader.weight, encode_weights)
        ):
            columns["weights"] = column_of(weights)
        columns["codes"] = column_of(rows.checked(self._label, self.book.encode))
        if self._group is not None:
            columns["groups"] = decoded(rows.columns[self._group])
        if faults.bad is not None:
            self.skipped += int(faults.bad.sum())
            self.first_skipped = self.first_skipped or faults.first
        return RawRows(rows.part, columns, faults, {}, rows.rows).good()

    def _scores(self, rows: RawRows) -> NDArray[Any]:
        """A column; or in sparse rows one index or feature, which is 0 where it is left out."""
        if self.reader.kind == "table":
            values = rows.columns[self._column]
            if kind_of(values.type) == "string":  # The usual advice, to make it categories, does not apply.
                return as_floats(values, self._column, _word_faults(rows.faults, values, self._column))
            return as_floats(values, self._column, rows.faults)
        if self.reader.kind == "sparse":
            keys = rows.columns[packed.INDICES]
            chosen = values_of(keys.flatten()) == int(self._column.removeprefix("c"))
        else:
            keys, name = rows.columns[packed.NAMES], self._column
            chosen = as_mask(
                pc.match_substring_regex(keys.flatten(), _pattern(name if "^" in name else f"^{name}"))
            )
        self._found |= bool(chosen.any())
        owners = np.repeat(np.arange(rows.rows), list_lengths(keys))
        stored = as_floats(rows.columns[packed.VALUES].flatten(), packed.VALUES, rows.faults)
        return np.bincount(owners[chosen], stored[chosen], rows.rows).astype(np.float64)

    def add(self, batch: pa.RecordBatch, metrics: Any) -> None:
        if not batch.num_rows:
            return
        labels, names = self.book.labels, batch.schema.names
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
        labels, where = self.book.labels, self.reader.name
        if not labels:
            skipped = f" All were skipped; the first: {self.first_skipped}" if self.skipped else ""
            raise DataError(f"{where} has no rows to measure.{skipped}")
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


def _word_faults(faults: Faults, values: pa.Array, name: str) -> Faults:
    """Flag the cells that are not numbers. Gives faults that only mark, for reading the rest."""
    quiet = Faults(faults.origin, skip=True)
    as_floats(values, name, quiet)
    if quiet.bad is not None:
        faults.flag(quiet.bad, lambda row: (f"the score {quoted(values[row].as_py())} is not a number", name))
    return quiet
