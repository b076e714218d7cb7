"""The columns that are copied to the scores. Their values never change."""

import contextlib
import copy
import re
from collections.abc import Iterable, Sequence

import pyarrow as pa

from fastsgd.core.errors import DataError, SettingError, listing, option, quoted
from fastsgd.core.resources import Resources
from fastsgd.features.names import Names, row_indexes
from fastsgd.io.csv.part import CsvPart
from fastsgd.io.jsonl import LINE
from fastsgd.io.jsonl.members import without_keys
from fastsgd.io.kinds import is_string
from fastsgd.io.partitions import stored_names
from fastsgd.io.roles import Column
from fastsgd.io.widening import CommonSchema, as_plain, conformed, plain
from fastsgd.model.scoring import plain_column
from fastsgd.stream.reading.budget import Budget
from fastsgd.stream.reading.reader import EncodedChunk, Reader

EVERY = "*"
_VIEW = re.compile(r"\b(string|binary)_view\b")  # Few of Arrow's kernels take these types.


class KeptColumns:
    """`sources` has, for each name in the output, each part's own. It is None where `EVERY` meets a part without it."""

    def __init__(self, reader: Reader, keep: Sequence[Column], score_names: Sequence[str]) -> None:
        self._reader, shards = reader, [Names.of(part) for part in reader.parts] if keep else []
        self.sources: dict[str, list[str | None]] = {}
        for wanted in keep:
            if wanted != EVERY:
                found = [names.get(wanted, "keep") for names in shards]
                self.sources[found[0]] = [*found]
                continue
            if any(part.layout().kind in ("sparse", "terms") for part in reader.parts):
                raise SettingError(
                    f"The features of {reader.name} are not columns, so {option('keep', EVERY)} cannot keep them. "
                    "Run `fastsgd convert` on it first, or join the scores to its rows by position."
                )
            for part, names in enumerate(shards):
                for name in (*names.all, *row_indexes(reader.parts[part].layout())):
                    self.sources.setdefault(name, [None] * len(shards))[part] = name
        clashes = [name for name in self.sources if name in score_names]
        if any(name in keep or name not in reader.roles.ignore for name in clashes):
            raise SettingError(
                f"{option('keep')} includes {listing(clashes)}, which the scores have too. Rename the old, or replace "
                f"them with {option('keep', EVERY)} and {option('ignore', clashes)}."
            )
        for name in clashes:
            del self.sources[name]
        self._keeps_all, self._replaced = EVERY in keep, clashes

    def as_lines(self) -> "KeptColumns":
        """For a file of JSON Lines: where all of each line is kept, keep it as it was written, less its old scores."""
        schemas = [
            schema for part in self._reader.parts if (schema := part.layout().schema) and LINE in schema.names
        ]
        if not self._keeps_all or len(schemas) < len(self._reader.parts):
            return self
        within = {name for schema in schemas for name in stored_names(schema)}
        lines = self._only(name for name in self.sources if name not in within)
        lines.sources[LINE] = [LINE] * len(schemas)
        return lines

    def in_part(self, part: int) -> list[str]:
        return [name for found in self.sources.values() if (name := found[part]) is not None]

    def read(self, encoded: EncodedChunk, span: slice) -> dict[str, pa.Array]:
        """Give the columns in the types in which this chunk holds them."""
        columns = {}
        for name, found in self.sources.items():
            own = found[encoded.ref.part]
            values = (
                pa.nulls(span.stop - span.start) if own is None else plain_column(encoded.stored, own, span)
            )
            values = without_keys(values, self._replaced) if name == LINE and self._replaced else values
            columns[name] = as_plain(values) if _VIEW.search(str(values.type)) else values
        return columns

    def declared_types(self, name: str) -> set[pa.DataType]:
        layouts = (part.layout() for part in self._reader.parts)
        return {
            plain(layout.schema.field(own).type) if layout.schema else pa.from_numpy_dtype(layout.dtype)
            for layout, own in zip(layouts, self.sources[name], strict=True)
            if own is not None
        }

    def settle_types(self, resources: Resources) -> dict[str, pa.DataType]:
        """Find a type that holds all the values of each column whose first rows may not show one.

        A stream of batches cannot change its schema, so those columns are read once beforehand.
        """
        parts = self._reader.parts
        is_guessed = any(isinstance(part, CsvPart) for part in parts)

        def is_doubtful(name: str) -> bool:
            first, *others = self.declared_types(name)
            return bool(others) or None in self.sources[name] or (is_guessed and not is_string(first))

        doubtful = self._only(filter(is_doubtful, self.sources))
        if not doubtful.sources or any(part.once for part in parts):
            return {}
        common = CommonSchema(pa.schema([(name, pa.null()) for name in doubtful.sources]))
        scan = self._reader.scan(Budget.of(resources), None, features=False, extra=doubtful.in_part)
        with contextlib.closing(scan):
            for encoded in scan:
                common.add(pa.RecordBatch.from_pydict(doubtful.read(encoded, slice(0, encoded.chunk.rows))))
        return {field.name: field.type for field in common.schema()}

    def _only(self, names: Iterable[str]) -> "KeptColumns":
        fewer = copy.copy(self)
        fewer.sources = {name: self.sources[name] for name in names}
        return fewer


def conform(values: pa.Array, name: str, kind: pa.DataType, place: str) -> pa.Array:
    """Give a kept column the type that it has in a stream of batches, which may have been fixed by its first rows."""
    if values.type == kind:
        return values
    with contextlib.suppress(DataError):
        if is_string(kind) or not is_string(values.type):  # A cast would read 007 as 7.
            return conformed(pa.RecordBatch.from_arrays([values], [name]), pa.schema([(name, kind)]))[0]
    raise DataError(
        f"{place}: from about here the kept column {quoted(name)} no longer fits its type, {kind}. Give it one "
        f"type; in text, with {option('numeric', [name])} or {option('categorical', [name])}."
    )
