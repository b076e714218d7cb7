"""The metrics of a file of labels and scores, from any model."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fastsgd.core.errors import DataError, SettingError, listing, option, quoted
from fastsgd.core.resources import Resources
from fastsgd.features.classes import Classes, find_positive, object_to_none
from fastsgd.features.faults import RowFaults
from fastsgd.features.labels import Label, LabelEncoder, encode_weights, match, ordered
from fastsgd.features.numbers import as_floats, decoded, list_lengths
from fastsgd.io import packed
from fastsgd.io.base import Use
from fastsgd.io.columns import as_mask, column_of, values_of
from fastsgd.io.dataset import Dataset
from fastsgd.io.kinds import kind_of
from fastsgd.io.spool import Spool
from fastsgd.metrics import BinaryMetrics, Report
from fastsgd.metrics.checks import check_threshold
from fastsgd.metrics.comparison.accumulator import PairedRows
from fastsgd.metrics.comparison.paired import ComparedModel, ComparedRows
from fastsgd.metrics.comparison.result import Comparison
from fastsgd.render.progress import Progress
from fastsgd.stream.reading.budget import Budget
from fastsgd.stream.reading.tables import TableChunk, TableReader

# Takes the classes, each column of scores, the weights if there are any, and each column of groups.
Update = Callable[[NDArray[np.bool_], list[Any], Any, list[pa.Array]], None]


def measure(
    data: Dataset,
    kind: str,
    column: str,
    resources: Resources,
    threshold: float | None = None,
    exact: bool = False,
    group_by: Sequence[str] = (),
) -> Report:
    """The report on the scores in `column`, which are of this `kind`: "logit", "probability" or "score"."""
    metrics = BinaryMetrics._within(
        kind, resources.memory // 2, threshold=threshold, exact=exact, temp_dir=resources.temp_dir
    )

    def update(truth: NDArray[np.bool_], scores: list[Any], weights: Any, groups: list[pa.Array]) -> None:
        metrics.update(truth, scores[0], weights, dict(enumerate(groups)) or None)

    found = _read(_ScoreFile(data, [(column, kind)], group_by), resources, update)
    return metrics.result()._annotated(**found)


def compare_columns(
    data: Dataset,
    columns: Sequence[tuple[str, str]],
    resources: Resources,
    threshold: float | None = None,
    exact: bool = False,
) -> Comparison:
    """`columns` has the name and the kind of each. The first is the baseline."""
    file = _ScoreFile(data, columns, ())
    models = {
        name: ComparedModel(kind, check_threshold(threshold, kind)) for name, kind in file.kinds.items()
    }
    with PairedRows(models, resources) as paired:
        metrics = [
            BinaryMetrics._within(
                kind, paired.share, threshold=threshold, exact=exact, temp_dir=resources.temp_dir
            )
            for kind in file.kinds.values()
        ]

        def update(truth: NDArray[np.bool_], scores: list[Any], weights: Any, groups: list[pa.Array]) -> None:
            for accumulator, column in zip(metrics, scores, strict=True):
                accumulator.update(truth, column, weights)
            paired.add(ComparedRows(truth, [column[:, None] for column in scores], weights))

        found = _read(file, resources, update)
        return paired.result(
            [accumulator.result()._annotated(**found) for accumulator in metrics], found["notes"]
        )


def _read(scores: "_ScoreFile", resources: Resources, update: Update) -> dict[str, Any]:
    """Pass on every good row, and give what a report should be annotated with."""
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
                scores.add(batch, update)
        classes = scores.classes()
        for batch in waiting.batches() if waiting else ():
            scores.add(batch, update)
    notes = [scores.reader.skipped_note] if scores.reader.skipped else []
    if scores.reader.weight in scores.reader.columns.types:
        notes.append(f"Rows are weighted by the column {quoted(scores.reader.weight)}.")
    counts = {"skipped_rows": scores.reader.skipped} if scores.reader.skipped else {}
    return {"classes": classes, "notes": notes, "counts": counts, "data": scores.reader.name}


def _object_to_third(label: Label, seen: Any) -> str | None:
    if len(seen) < 2:
        return None
    return (
        f"the label {quoted(label)} is a third class, after {listing(seen)}. "
        f"Correct it, or name the positive label with {option('positive')}."
    )


class _ScoreFile:
    def __init__(self, data: Dataset, columns: Sequence[tuple[str, str]], group_by: Sequence[str]) -> None:
        """`columns` has the name and the kind of each column of scores."""
        named = (*(name for name, _ in columns), *group_by)
        expected = tuple(name for name in named if name and not name.lstrip("-").isdecimal())
        reader = self.reader = TableReader(data, expected)
        if reader.label is None:
            raise DataError(
                f"{reader.name} has no labels. Name their column with {option('label')}, "
                f"or give them separately with {option('y')}."
            )
        self._label, self.positive = reader.label, data._positive
        is_table = reader.columns.kind == "table"
        self.kinds: dict[str, str] = {}
        for column, kind in columns:
            name = reader.columns.names.get(column, kind) if is_table else column
            if name == reader.label and is_table:
                raise SettingError(f"Column {quoted(name)} is given for both the labels and the scores.")
            if name in self.kinds:
                raise SettingError(f"Column {quoted(name)} is given twice. Name each column of scores once.")
            if reader.columns.kind == "sparse" and not name.removeprefix("c").isdecimal():
                raise SettingError(
                    f"{reader.name} has indices, not columns. Give one, as in {option(kind, 1)}."
                )
            self.kinds[name] = kind
        if group_by and reader.columns.kind == "sparse":
            reader.columns.require_table("group_by")
        self._groups = [reader.columns.names.get(name, "group_by") for name in group_by]
        uses: dict[str | None, Use] = {
            name: "string" if reader.use(name) == "string" else "any" for name in self._groups
        }
        for number in (reader.weight, *self.kinds):
            uses[number] = "number"
        uses[reader.label] = reader.use(reader.label)
        self.uses = {name: use for name, use in uses.items() if name in reader.columns.types}
        self.encoder = LabelEncoder(_object_to_third if self.positive is None else object_to_none)
        self._found = set(self.kinds if is_table else ())

    def checked(self, table: TableChunk) -> pa.RecordBatch:
        """The good rows' label codes, scores, weights and groups."""
        columns = {f"scores {name}": column_of(self._checked_scores(table, name)) for name in self.kinds}
        if self.reader.weight is not None and len(
            weights := table.checked(self.reader.weight, encode_weights)
        ):
            columns["weights"] = column_of(weights)
        columns["codes"] = column_of(table.checked(self._label, self.encoder.encode))
        columns |= {f"groups {name}": decoded(table.columns[name]) for name in self._groups}
        return TableChunk(table.part, table.rows, columns, table.faults).good()

    def _checked_scores(self, table: TableChunk, name: str) -> NDArray[Any]:
        scores, faults = self._scores(table, name), table.faults
        faults.flag(np.isnan(scores), lambda row: ("the score is missing or NaN", name))
        faults.flag(np.isinf(scores), lambda row: ("the score is infinite", name))
        if self.kinds[name] == "probability":
            hint = f"is outside [0, 1] (other scores go in {option('logit')} or {option('score')})"
            faults.flag(
                (scores < 0) | (scores > 1), lambda row: (f"the probability {scores[row]} {hint}", name)
            )
        return scores

    def _scores(self, table: TableChunk, name: str) -> NDArray[Any]:
        """A column; or in sparse rows one index or feature, which is 0 where it is left out."""
        if self.reader.columns.kind == "table":
            values = table.columns[name]
            if kind_of(values.type) == "string":  # The usual advice, to make it categories, does not apply.
                return as_floats(values, name, _word_faults(table.faults, values, name))
            return as_floats(values, name, table.faults)
        if self.reader.columns.kind == "sparse":
            keys = table.columns[packed.INDICES]
            chosen = values_of(keys.flatten()) == int(name.removeprefix("c"))
        else:
            keys = table.columns[packed.NAMES]
            chosen = as_mask(
                pc.match_substring_regex(keys.flatten(), _pattern(name if "^" in name else f"^{name}"))
            )
        if chosen.any():
            self._found.add(name)
        owners = np.repeat(np.arange(table.rows), list_lengths(keys))
        stored = as_floats(table.columns[packed.VALUES].flatten(), packed.VALUES, table.faults)
        return np.bincount(owners[chosen], stored[chosen], table.rows).astype(np.float64)

    def add(self, batch: pa.RecordBatch, update: Update) -> None:
        if not batch.num_rows:
            return
        labels, names = self.encoder.labels, batch.schema.names
        positive = ordered(labels)[1] if self.positive is None else self.positive
        truth = np.array([match(positive, [label]) is not None for label in labels])
        if self.positive is None:
            truth = np.array([label is positive for label in labels])
        update(
            truth[values_of(batch["codes"])],
            [values_of(batch[f"scores {name}"]) for name in self.kinds],
            values_of(batch["weights"]) if "weights" in names else None,
            [batch[f"groups {name}"] for name in self._groups],
        )

    def classes(self) -> list[Label] | None:
        """Their names, once all rows have been read. A lone label of the usual kind shows its own class."""
        labels, where = self.encoder.labels, self.reader.name
        if not labels:
            raise self.reader.no_rows(" to measure")
        for name, kind in self.kinds.items():
            if name not in self._found:
                raise DataError(f"{where} has no feature {quoted(name)} for {option(kind).rstrip('=')}.")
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
