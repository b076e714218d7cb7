"""The categories of some data, each with its hash. An ONNX graph cannot hash text, so it looks them up."""

import contextlib
import dataclasses
from typing import Any

import pyarrow as pa
from mmh3 import mmh3_32_uintdigest as murmur

from fastsgd.core.errors import DataError, SettingError, option, quoted
from fastsgd.core.resources import Resources
from fastsgd.features.cells import category
from fastsgd.features.encode import table_of
from fastsgd.features.hashing import column_of_field, salt
from fastsgd.features.numbers import decoded
from fastsgd.features.spec import Features
from fastsgd.features.tokens import _as_text
from fastsgd.io.dataset import as_dataset
from fastsgd.io.kinds import is_list, is_string
from fastsgd.stream.reading.budget import Budget
from fastsgd.stream.reading.reader import Reader

_MOST = 2_000_000


def read_vocabulary(features: Features, data: Any) -> dict[str, dict[str, int]]:
    """By column, the hash of each spelling of each category. The empty string is a missing one."""
    data = as_dataset(data)
    wanted = features
    if features.named:  # Then no other column need be there.
        wanted = dataclasses.replace(features, numeric=(), cross=(), curves=(), calendar=(), slopes=())
    reader = Reader(
        data, data._open(features.columns if features.named else ()), wanted, labelled=False, training=False
    )
    found: dict[str, set[str]] = {name: {""} for name in features.categorical}
    rows = 0
    with contextlib.closing(reader.scan(Budget.of(Resources.resolve()), None)) as chunks:
        for encoded in chunks:
            binding = reader.bindings[encoded.ref.part]
            table = table_of(encoded.chunk, [name for name, use in binding.uses().items() if use == "string"])
            for name, spellings in found.items():
                spellings.update(_spellings(decoded(column_of_field(table, binding, name)), name))
            rows += table.num_rows
            if sum(map(len, found.values())) > _MOST:
                raise DataError(
                    f"The vocabulary has over {_MOST:,} categories, most of them in "
                    f"{quoted(max(found, key=lambda name: len(found[name])))}. Give fewer, or use fastsgd.Scorer."
                )
    if not rows:
        raise DataError(f"{reader.name} has no rows, so it gives no {option('vocabulary').rstrip('=')}.")
    return {name: _hashes(name, spellings) for name, spellings in found.items()}


def _spellings(column: pa.Array, name: str) -> list[str]:
    if is_list(column.type):
        raise SettingError(
            f"ONNX cannot express the lists of categories in {quoted(name)}. Use fastsgd.Scorer."
        )
    try:
        texts: list[str] = _as_text(column).unique().drop_null().cast(pa.large_string()).to_pylist()
    except pa.ArrowInvalid as error:
        raise SettingError(
            f"ONNX cannot express the categories of {quoted(name)}, which are not UTF-8 text. Use fastsgd.Scorer."
        ) from error
    if is_string(column.type):
        return texts
    # What `str` makes of the same values, where a data frame holds them as floats or booleans.
    return texts + [f"{text}.0" if text.lstrip("-").isdecimal() else text.capitalize() for text in texts]


def _hashes(name: str, spellings: set[str]) -> dict[str, int]:
    tokens, seed = {spelling: category(spelling) for spelling in sorted(spellings)}, salt(name)
    tokens |= {token.decode(): token for token in tokens.values()}
    return {spelling: murmur(token, seed) for spelling, token in tokens.items()}
