"""The pass that describes a dataset."""

import contextlib
import datetime
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from fastsgd.core.resources import Resources
from fastsgd.diagnose.checks import ColumnSample, find_doubts
from fastsgd.diagnose.columns import ColumnFacts, compare_shards, find_faults, numbers_of
from fastsgd.diagnose.doubts import is_settled
from fastsgd.diagnose.labels import LabelFacts
from fastsgd.diagnose.reservoir import Reservoir
from fastsgd.features.numbers import list_lengths
from fastsgd.io import packed
from fastsgd.io.columns import values_of
from fastsgd.io.dataset import Dataset
from fastsgd.io.kinds import is_date, kind_of
from fastsgd.render.progress import Progress
from fastsgd.stream.reading.budget import Budget
from fastsgd.stream.reading.columns import FEATURE_ROLES
from fastsgd.stream.reading.first_strings import shorten
from fastsgd.stream.reading.tables import TableChunk, TableReader

_LISTS = {packed.INDICES: "indices", packed.NAMES: "names", packed.VALUES: "values"}


def inspect_data(data: Dataset, resources: Resources) -> dict[str, Any]:
    """Counts and ranges are of all rows. Distinct values, ids and leaks are judged on a sample."""
    reader = TableReader(data)
    inspection = _Inspection(reader, data._positive, resources.memory // 10)
    uses = {name: reader.use(name) for name in reader.columns.types if name not in reader.columns.hidden}
    with (
        Progress(resources.progress) as progress,
        contextlib.closing(reader.scan(Budget.of(resources), uses, progress, "Inspecting")) as scan,
    ):
        for table in scan:
            inspection.add(table)
    return inspection.result()


class _Inspection:
    def __init__(self, reader: TableReader, positive: Any, room: int) -> None:
        self._reader, self._sample = reader, Reservoir(room)
        self._labels = None if reader.label is None else LabelFacts(reader.label, positive)
        self._columns: dict[str, ColumnFacts] = {}
        self._part = self._rows = 0

    def add(self, table: TableChunk) -> None:
        if table.part != self._part:
            self._end_shard()
            self._part = table.part
        batch, origin = table.good(), table.faults.origin
        self._rows += batch.num_rows
        if not batch.num_rows:
            return
        for name, column in zip(batch.schema.names, batch.columns, strict=True):
            if name not in self._columns:
                sparse = name in _LISTS and self._reader.columns.kind != "table"
                role = "ignore" if name in self._reader.columns.indexes else self._reader.columns.role(name)
                self._columns[name] = ColumnFacts(name, "sparse" if sparse else role)
            self._columns[name].add(column)
        codes = np.full(batch.num_rows, -1)
        if self._labels is not None:
            codes = self._labels.add(batch[self._labels.name], table.origins.get(self._labels.name, origin))
        if names := [name for name, facts in self._columns.items() if self._is_sampled(facts)]:
            self._sample.add(batch.select(names), codes)

    def _is_sampled(self, facts: ColumnFacts) -> bool:
        return facts.role in FEATURE_ROLES or (facts.role == "sparse" and facts.name != packed.VALUES)

    def _end_shard(self) -> None:
        for facts in (*self._columns.values(), self._labels):
            if facts is not None:
                facts.end_shard(self._reader.parts[self._part].name)

    def result(self) -> dict[str, Any]:
        reader, labels = self._reader, self._labels
        if not self._rows:
            raise reader.no_rows()
        self._end_shard()
        positive = None if labels is None else labels.finish(reader.name)
        classes = self._sample.codes
        if labels is not None and labels.refusal is not None:
            classes = np.full(len(classes), -1)
        elif labels is not None and positive is not None:
            classes = np.where(classes < 0, -1, classes == labels.encoder.code(positive))
        warnings = [(None, *warning) for warning in self._general_warnings()]
        columns = []
        for facts in self._columns.values():
            described, found = self._column(facts, classes)
            columns.append(described)
            warnings += [(described["name"], *warning) for warning in found]
        return {
            "source": reader.name,
            "rows": self._rows,
            "shards": len(reader.parts),
            "skipped_rows": self._reader.skipped,
            "sampled_rows": len(classes),
            "columns": columns,
            "label": reader.label,
            "positive": positive,
            "labels": [] if labels is None else labels.balance(),
            "warnings": [{"kind": kind, "column": name, "message": text} for name, kind, text in warnings],
        }

    def _general_warnings(self) -> Iterator[tuple[str, str]]:
        if self._reader.skipped:
            yield "bad_rows", self._reader.skipped_note
        if self._labels is not None:
            yield from self._labels.warnings()

    def _column(self, facts: ColumnFacts, classes: Any) -> tuple[dict[str, Any], list[tuple[str, str]]]:
        described = {
            "name": _LISTS[facts.name] if facts.role == "sparse" else facts.name,
            "role": "ignored" if facts.role == "ignore" else facts.role,
            "type": str(facts.type),
            "missing_share": facts.missing / self._rows,
            "min": _shown(facts.low, facts.type),
            "max": _shown(facts.high, facts.type),
            "distinct_in_sample": None,
        }
        found: list[tuple[str, str]] = []
        if facts.role not in ("ignore", "label"):
            found += find_faults(facts, self._rows)
        if facts.role != "ignore" and facts.name in self._reader.columns.types:
            found += compare_shards(facts, self._reader.columns)
        arrays = self._sample.arrays(facts.name) if self._is_sampled(facts) else []
        if facts.role == "sparse":
            described["entries_per_row"] = facts.values / self._rows
        sample = _gather(facts, arrays, ColumnSample(self._rows, classes))
        for values in (*sample.categories.values(), *sample.matrix.T):
            described["distinct_in_sample"] = len(np.unique(values[~np.isnan(values)]))
        for doubt in find_doubts(sample):
            if doubt.kind in ("id_like", "free_text") or not is_settled(doubt, self._reader.columns):
                found.append((doubt.kind, doubt.message))
        return described, found


def _gather(facts: ColumnFacts, arrays: list[pa.Array], sample: ColumnSample) -> ColumnSample:
    """Put one column, whose arrays may differ in type, into an empty sample."""
    name = facts.name
    if arrays and facts.role == "sparse":
        lists = pa.concat_arrays(arrays)
        owners = np.repeat(np.arange(len(lists)), list_lengths(lists))
        coded = lists.flatten().dictionary_encode()
        return replace(sample, entries=(owners, values_of(coded.indices), coded.dictionary))
    if not arrays or any(kind_of(array.type) not in ("number", "string", "null") for array in arrays):
        return sample
    if facts.role == "numeric":
        matrix = np.concatenate([numbers_of(array) for array in arrays])[:, None]
        return replace(sample, numbers={name: 0}, matrix=matrix, dates=[name] * is_date(facts.type))
    texts = [array if kind_of(array.type) == "string" else array.cast(pa.string()) for array in arrays]
    codes = pa.concat_arrays([text.cast(pa.binary()) for text in texts]).dictionary_encode().indices
    sample = replace(sample, categories={name: numbers_of(codes)})
    starts = list(map(shorten, texts)) if facts.role == "categorical" else [None]
    if any(start is None for start in starts):
        return sample
    return replace(sample, strings={name: (pa.concat_arrays(starts), sample.classes)})


def _shown(value: float, kind: pa.DataType) -> float | str | None:
    if not math.isfinite(value):
        return None
    if is_date(kind):
        with contextlib.suppress(OverflowError, ValueError, OSError):
            moment = datetime.datetime.fromtimestamp(value, datetime.UTC).replace(tzinfo=None)
            return moment.isoformat(" ", "seconds").removesuffix(" 00:00:00")
    return int(value) if value.is_integer() and abs(value) < 2**53 else value
