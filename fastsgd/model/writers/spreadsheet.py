"""Tables as CSV in which a user's text stays text when a spreadsheet opens it."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastsgd.core.errors import DataError, quoted
from fastsgd.io.columns import column_of
from fastsgd.io.kinds import is_string
from fastsgd.io.spelling import spell_durations

_FORMULA = r"^([\t\r]|\s*[=+\-@])"
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"


def _guarded(text: pa.Array) -> pa.Array:
    """An apostrophe before anything that would be run as a formula. A plain signed number is no formula."""
    return pc.if_else(
        pc.match_substring_regex(text, _NUMBER), text, pc.replace_substring_regex(text, _FORMULA, r"'\1")
    )


def _cells(name: str, column: pa.Array, list_names: Sequence[object]) -> Iterator[tuple[str, pa.Array]]:
    if pa.types.is_fixed_size_list(column.type):
        size = column.type.list_size
        names = list_names if name in ("margin", "probability") and len(list_names) == size else range(size)
        for at, suffix in enumerate(names):
            yield from _cells(f"{name}_{suffix}", pc.list_element(column, at), ())
        return
    try:
        if pa.types.is_nested(column.type):
            raise pa.ArrowInvalid(f"it holds {column.type}")
        is_text = is_string(column.type)
        yield name, _guarded(column.cast(pa.large_string())) if is_text else spell_durations(column)
    except pa.ArrowException as error:
        raise DataError(
            f"Column {quoted(name)} cannot go in a CSV file: {error}. Write Parquet instead."
        ) from error


def for_csv(batch: pa.RecordBatch, list_names: Sequence[object]) -> pa.RecordBatch:
    """A fixed-length list becomes a column an item; those of scores are named after `list_names`."""
    cells = [
        cell
        for name, column in zip(batch.schema.names, batch.columns, strict=True)
        for cell in _cells(name, column, list_names)
    ]
    names = _guarded(column_of(np.array([name for name, _ in cells]))).to_pylist()
    return pa.RecordBatch.from_arrays([column for _, column in cells], names)
