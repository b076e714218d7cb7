"""The columns that are copied to the scores. Their values never change."""

import contextlib
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from fastsgd.core.errors import DataError, SettingError, option, quoted
from fastsgd.core.resources import Resources
from fastsgd.features.names import Names
from fastsgd.io.csv.part import CsvPart
from fastsgd.io.kinds import is_string
from fastsgd.io.roles import Column
from fastsgd.io.widening import plain, widened
from fastsgd.model.scoring import ScoredSpan, plain_column
from fastsgd.stream.reading.budget import Budget
from fastsgd.stream.reading.reader import Reader

EVERY = "*"


class KeptColumns:
    """`names` are those of the output. Under `EVERY`, a column that a shard lacks is null there."""

    def __init__(self, reader: Reader, keep: Sequence[Column]) -> None:
        self._reader, shards = reader, [Names.of(part) for part in reader.parts] if keep else []
        # For each name in the output, each part's own.
        self._sources: dict[str, list[str | None]] = {}
        for wanted in keep:
            if wanted != EVERY:
                found = [names.get(wanted, "keep") for names in shards]
                self._sources[found[0]] = [*found]
                continue
            for part, names in enumerate(shards):
                for name in names.all:
                    self._sources.setdefault(name, [None] * len(shards))[part] = name
            if not self._sources:
                raise SettingError(
                    f"{reader.name} has no columns to keep. Leave out {option('keep', EVERY)}."
                )
        self.names = list(self._sources)

    def in_part(self, part: int) -> list[str]:
        return [name for found in self._sources.values() if (name := found[part]) is not None]

    def read(self, scored: ScoredSpan) -> list[pa.Array]:
        """Give the columns in the types in which this chunk holds them."""
        own = (found[scored.encoded.ref.part] for found in self._sources.values())
        columns = [pa.nulls(len(scored.rows)) if name is None else scored.column(name) for name in own]
        # Few of Arrow's kernels take views.
        return [
            values.cast(plain(values.type)) if "view" in str(values.type) else values for values in columns
        ]

    def declared_types(self, name: str) -> set[pa.DataType]:
        layouts = (part.layout() for part in self._reader.parts)
        return {
            plain(layout.schema.field(own).type) if layout.schema else pa.from_numpy_dtype(layout.dtype)
            for layout, own in zip(layouts, self._sources[name], strict=True)
            if own is not None
        }

    def settle_types(self, resources: Resources) -> dict[str, pa.DataType]:
        """Find a type that holds all the values of each column whose first rows do not show one.

        A stream of batches cannot change its schema, so those columns are read once beforehand.
        """
        reader, is_guessed = self._reader, any(isinstance(part, CsvPart) for part in self._reader.parts)
        doubtful = {
            name: self._sources[name]
            for name, kinds in ((name, self.declared_types(name)) for name in self.names)
            if len(kinds) > 1
            or None in self._sources[name]
            or (is_guessed and not all(map(is_string, kinds)))
        }
        if not doubtful or any(part.once for part in reader.parts):
            return {}
        types, extremes = dict.fromkeys(doubtful, pa.null()), dict.fromkeys(doubtful, 0)

        def in_part(part: int) -> list[str]:
            return [own for found in doubtful.values() if (own := found[part]) is not None]

        with contextlib.closing(
            reader.scan(Budget.of(resources), None, features=False, extra=in_part)
        ) as scan:
            for encoded in scan:
                for name, found in doubtful.items():
                    if (own := found[encoded.ref.part]) is not None:
                        values = plain_column(encoded.stored, own)
                        types[name] = widened(
                            *(pa.schema([(name, kind)]) for kind in (types[name], plain(values.type)))
                        ).types[0]
                        if pa.types.is_integer(values.type):
                            extremes[name] = max(
                                extremes[name],
                                *(abs(end or 0) for end in pc.min_max(values).as_py().values()),
                            )
        return {
            name: pa.string() if pa.types.is_floating(kind) and extremes[name] > 2**53 else kind
            for name, kind in types.items()
        }


def conform(values: pa.Array, field: pa.Field, scored: ScoredSpan) -> pa.Array:
    """Give a kept column the type that it has in a stream of batches."""
    try:
        if pa.types.is_null(values.type):
            return pa.nulls(len(values), field.type)
        if is_string(values.type) and not is_string(field.type):
            raise pa.ArrowInvalid("it holds text")
        return values if values.type == field.type else values.cast(field.type)
    except pa.ArrowException as error:
        raise DataError(
            f"{scored.encoded.chunk.origin.place(scored.span.start)}: from about here the kept column "
            f"{quoted(field.name)} no longer fits its type, {field.type} ({error}). Give it one type; in text, with "
            f"{option('numeric', [field.name])} or {option('categorical', [field.name])}."
        ) from error
