"""How a model's training data was written: noting it, and opening later data likewise."""

import contextlib
import copy
import glob
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastsgd.core.errors import DataError, option
from fastsgd.features.binding import label_use
from fastsgd.features.encode import column
from fastsgd.features.numbers import decoded
from fastsgd.features.spec import Features
from fastsgd.features.values import CLOCK, ISO_DATE
from fastsgd.io.base import Block, Part
from fastsgd.io.columns import column_of, strings_of
from fastsgd.io.csv.part import value_format
from fastsgd.io.dataset import Dataset
from fastsgd.io.kinds import held_by_type, is_list, kind_of, plain_type
from fastsgd.io.objects import dimensions, text_column
from fastsgd.io.partitions import path_keys
from fastsgd.io.roles import Held
from fastsgd.io.text.dialect import MISSING
from fastsgd.stream.reading.budget import Budget
from fastsgd.stream.reading.changes import match_columns
from fastsgd.stream.reading.columns import MatchedColumns

_PATH = re.compile(
    r"(?!https?:)\w+://\S+|\S+\.(parquet|pq|arrows?|feather|ipc|[ct]sv|txt|(nd)?jsonl?|gz|bz2|zst|xz|zip)(\?\S*)?"
)
_SHAPES: dict[str, Held] = {"(?i)^(true|false)$": "flag", "^[01]$": "number", ISO_DATE: "date", CLOCK: "time"}
_BLOCKS, _STRETCHES = 4, 32  # that are sampled; and of each, where any rows can be had
_LEVELS = 200  # of a column, that are looked at


def open_for(data: Dataset, features: Features | None) -> list[Part]:
    """Open a dataset as a model's training data was opened. Without features, its own options alone count."""
    if features is None:
        one_text = data._roles.separate_labels and data._roles.text in ((0,), ("c0",))
    else:
        one_text = len(features.used) == len(features.text) == 1
    if one_text and data._format is data._filesystem is None and _holds_texts(data._source):
        data = copy.copy(data)
        data._source = text_column(data._source)
    if features is None:
        try:
            return data._open()
        except DataError as error:
            if isinstance(data._source, list | tuple) and data._y is not None and _holds_texts(data._source):
                raise DataError(f"{error} If the list holds texts, give {option('text', 0)}.") from None
            raise
    na_values = data._dialect.na_values
    return data._open(
        features.columns if features.named else (),
        na_values=features.missing_texts if na_values is None else na_values,
        usual_decimal=features.decimal,
        usual_day_first=features.day_first,
    )


def _holds_texts(source: Any) -> bool:
    """Tell a column of texts from a table, and from a list in which every item is a path."""
    if not isinstance(source, list | tuple):
        kind = getattr(getattr(source, "dtype", np.dtype(float)), "kind", "O")
        return dimensions(source) == 1 and kind in "OUT"
    if not all(isinstance(item, str | int | float | None) for item in source):
        return False
    return not (source and all(map(_is_path, source)))


def _is_path(item: Any) -> bool:
    if not isinstance(item, str) or len(item) > 4096:
        return False
    if not re.search(r"\w", item) or "\0" in item:  # "." and "*" are common texts.
        return False
    return bool(_PATH.fullmatch(item) or os.path.exists(item) or ("*" in item and any(glob.iglob(item))))


def note_conventions(
    features: Features, data: Dataset, parts: Sequence[Part], earlier: Features | None, budget: Budget
) -> Features:
    """Add to the features how this data is written. What an `earlier` model knows stays, unless it is given anew."""
    dialect = data._dialect
    styles = list(filter(None, map(value_format, parts)))
    found: dict[str, Any] = {} if dialect.na_values is None else {"na_values": dialect.na_values}
    for name in ("decimal", "day_first"):
        shown = {getattr(style, name) for style in styles} - {None}
        if len(shown) == 1 and (getattr(dialect, name) is not None or getattr(features, name) is None):
            found[name] = shown.pop()
    if features.kind != "columns" or any(part.layout().kind not in ("table", "matrix") for part in parts):
        return replace(features, **found)
    columns, label = match_columns(earlier or features, parts, data._roles), features.label or ""
    recast = set(features.categorical) ^ set(earlier.categorical if earlier else ())
    settled = set(earlier.used if earlier else ()).intersection(features.used) - recast
    new = [name for name in features.used if name not in settled and name in columns.types]
    hashed = {*features.categorical, *features.text}.intersection(new)
    wanted = [name for name in (*new, label) if name in hashed or (name == label and not earlier)]
    cells = _sample_cells(columns, parts, wanted, features.text, budget)
    held = [pair for pair in features.held or () if pair[0] in settled]
    for name in (name for name in new if name not in features.text):
        # A text file's types are guesses, which a column of categories has overruled.
        types = (
            kind for kind, part in columns.types[name].items() if not (name in hashed and value_format(part))
        )
        kind = next(filter(None, map(held_by_type, types)), None) or _held_by_text(cells.get(name))
        if kind and (name in hashed or kind in ("time", "duration")):
            held.append((name, kind))
    if features.rules >= 3:
        listed = {name for name in new if any(map(is_list, map(plain_type, columns.types[name])))}
        listed |= settled.intersection(earlier.lists if earlier else ())
        found["lists"] = tuple(name for name in features.categorical if name in listed)
        widths = {name: _find_width(cells.get(name)) for name in features.categorical if name in new}
        widths |= {name: width for name, width in (earlier.widths if earlier else ()) if name in settled}
        found["widths"] = tuple((name, width) for name, width in widths.items() if width)
    if earlier is None:
        found["literals"] = () if styles else _usual_marks(cells.values())
        as_written = label_use(data._roles, columns.names, label) == "string"
        found["text_labels"] = as_written or _has_strings(columns, label)
    return replace(features, **found, held=None if earlier and earlier.held is None else tuple(held))


def _usual_marks(columns: Iterable[pa.Array]) -> tuple[str, ...]:
    marks = strings_of(MISSING).cast(pa.large_binary())
    seen = {text for cells in columns for text in cells.filter(pc.is_in(cells, marks)).to_pylist()}
    return tuple(text for text in MISSING if text.encode() in seen)


def _has_strings(columns: MatchedColumns, name: str) -> bool:
    return any(kind_of(kind) in ("string", "strings") for kind in columns.types.get(name, ()))


def _sample_cells(
    columns: MatchedColumns, parts: Sequence[Part], names: list[str], texts: Sequence[str], budget: Budget
) -> dict[str, pa.Array]:
    """Find the different strings of these columns in the folders' keys, and in blocks from all over the data.

    The rows may be sorted, though seldom by the `texts`, which are dear to read. A stream would be disturbed.
    """
    found: dict[str, list[pa.Array]] = {}
    keys = {pair for part in parts if part.file for pair in path_keys(part.file).items()}
    for name in names:
        if values := sorted(value for key, value in keys if key == name and value):
            found[name] = [strings_of(values).cast(pa.large_binary())]
    blocks = [
        (at, block)
        for at, part in enumerate(parts)
        if names and not part.once and (part.addressable or part.file is not None)
        for block in part.blocks()
        if block.rows != 0
    ]
    for place in np.linspace(0, len(blocks) - 1, min(len(blocks), _BLOCKS)).round().astype(int):
        at, block = blocks[place]
        own = {name: columns.in_part[at][name] for name in names if name in columns.in_part[at]}
        own = {name: own[name] for name in own if value_format(parts[at]) or _has_strings(columns, name)}
        for name, cells in _read_cells(parts[at], block, own, budget).items() if own else ():
            found.setdefault(name, []).append(cells)
        names = [name for name in names if name not in texts]
    return {name: pa.concat_arrays(cells).unique() for name, cells in found.items()}


def _read_cells(part: Part, block: Block, own: dict[str, str], budget: Budget) -> dict[str, pa.Array]:
    """Read the different strings in one chunk of a block. `own` has the part's name for each column."""
    uses: Any = dict.fromkeys(own.values(), "string")
    request = replace(budget.request(), columns=uses, chunk_bytes=500_000, block_bytes=0, skip_bad=True)
    if part.addressable and (rows := block.rows):
        starts = np.unique(np.linspace(0, rows, _STRETCHES + 1).astype(np.int64))
        most = max(1, int(request.chunk_bytes / _STRETCHES / max(getattr(part, "row_bytes", 8), 8)))
        chunk = part.take(block.first + starts[:-1], np.diff(starts).clip(max=most), request)
    else:
        with contextlib.closing(part.read(block, request)) as chunks:  # type: ignore[type-var]
            if (deferred := next(chunks, None)) is None:
                return {}
            chunk = deferred()
    cells = {}
    for name, actual in own.items():
        values = column(chunk, actual)
        values = column_of(values) if isinstance(values, np.ndarray) else values
        values = values.flatten() if is_list(values.type) else values
        values = decoded(values.unique() if pa.types.is_dictionary(values.type) else values)
        if kind_of(values.type) == "string":
            cells[name] = values.cast(pa.large_binary()).drop_null().unique()
    return cells


def _list_levels(cells: pa.Array | None) -> list[str]:
    levels = [] if cells is None else cells[:_LEVELS].to_pylist()
    return [text for level in levels if (text := level[:50].decode("latin-1").strip()) not in ("", *MISSING)]


def _find_width(cells: pa.Array | None) -> int:
    """Give the length of codes that have one length and leading zeros, which a data frame drops; or else 0."""
    texts = _list_levels(cells)
    is_padded = all(map(str.isdecimal, texts)) and any(re.match(r"0\d", text) for text in texts)
    return len(texts[0]) if is_padded and len(set(map(len, texts))) == 1 else 0


def _held_by_text(cells: pa.Array | None) -> Held | None:
    """Find what strings spell. Fractions count only if all have one length, as 1.1 and 1.10 may be two codes."""
    if not (texts := _list_levels(cells)):
        return None
    shapes = _SHAPES | {rf"^-?(0|[1-9]\d*)\.\d{{{len(texts[0].rpartition('.')[2])}}}$": "number"}
    held = next(
        (held for shape, held in shapes.items() if all(re.match(shape, text) for text in texts)), None
    )
    return "duration" if held == "time" and any("day" in text for text in texts) else held  # type: ignore[return-value]
