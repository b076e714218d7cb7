"""The categories of some data, each with its hash. An ONNX graph cannot hash text, so it looks them up."""

import contextlib
import dataclasses
from typing import Any

import numpy as np
import pyarrow as pa
from mmh3 import mmh3_32_uintdigest as murmur

from fastsgd.core.errors import DataError, SettingError, option, quoted
from fastsgd.core.resources import Resources
from fastsgd.features.cells import category
from fastsgd.features.encode import table_of
from fastsgd.features.hashing import column_of_field, salt
from fastsgd.features.numbers import decoded
from fastsgd.features.tokens import _as_text
from fastsgd.features.values import Spelling
from fastsgd.io.dataset import as_dataset
from fastsgd.io.kinds import is_list, is_string
from fastsgd.model.fitted import Fitted
from fastsgd.stream.reading.budget import Budget
from fastsgd.stream.reading.conventions import open_for
from fastsgd.stream.reading.reader import Reader

_MOST = 2_000_000


def read_vocabulary(fitted: Fitted, data: Any) -> dict[str, dict[str, int]]:
    """By column, the hash of each spelling of each category. The empty string is a missing one.

    The names that the model holds join those of the data. It is an error if a category that it knows is in neither.
    """
    features, data = fitted.features, as_dataset(data)
    wanted = features
    if features.named:  # Then no other column need be there.
        wanted = dataclasses.replace(features, numeric=(), cross=(), curves=(), calendar=(), slopes=())
    reader = Reader(data, open_for(data, features), wanted, labelled=False, training=False)
    found = {name: _known_spellings(fitted, name) for name in features.categorical}
    rows = 0
    with contextlib.closing(reader.scan(Budget.of(Resources.resolve()), None)) as chunks:
        for encoded in chunks:
            binding = reader.bindings[encoded.ref.part]
            for chunk in (encoded.chunk, encoded.stored):
                table = table_of(chunk, [name for name, use in binding.uses().items() if use == "string"])
                for name, spellings in found.items():
                    column = decoded(column_of_field(table, binding, name))
                    if chunk is encoded.chunk or is_string(column.type):
                        spellings.update(_list_spellings(column, name))
            rows += table.num_rows
            if sum(map(len, found.values())) > _MOST:
                raise DataError(
                    f"The vocabulary has over {_MOST:,} categories, most of them in "
                    f"{quoted(max(found, key=lambda name: len(found[name])))}. Give fewer, or use fastsgd.Scorer."
                )
    if not rows:
        raise DataError(f"{reader.name} has no rows, so it gives no {option('vocabulary').rstrip('=')}.")
    tables = {
        name: _hash_spellings(name, spellings, features.spelling(name)) for name, spellings in found.items()
    }
    _check_complete(fitted, tables, reader.name)
    return tables


def _known_spellings(fitted: Fitted, column: str) -> set[str]:
    """Give the categories that the model has names for, and the other ways to write a flag or a missing value."""
    spelling, prefix, seed = fitted.features.spelling(column), f"{column}=", salt(column)
    named = (
        (name.removeprefix(prefix), hashed)
        for hashed, name in fitted.names.items()
        if name.startswith(prefix)
    )
    found = {token for token, hashed in named if murmur(token.encode(), seed) == hashed}
    if spelling.held in ("flag", "number"):
        found |= {
            "0",
            "1",
            "false",
            "true",
            "False",
            "True",
            *(f"{token}.0" for token in found if token.lstrip("-").isdecimal()),
        }
    return {"", *found, *spelling.missing.texts}


def _check_complete(fitted: Fitted, tables: dict[str, dict[str, int]], source: str) -> None:
    features, linear = fitted.features, fitted.linear
    own = fitted.slot_fields < len(features.categorical)
    if not features.cross:  # Then a slot is a category's, even in a model that did not record its field.
        own = linear.slots < features.hashed_slots
    reached = (
        np.array([hashed for table in tables.values() for hashed in table.values()]) % features.hashed_slots
    )
    if lost := np.count_nonzero(~np.isin(linear.slots[own & linear.sparse.any(axis=0)], reached)):
        raise DataError(
            f"{source} lacks {lost:,} of the categories that the model knows, which ONNX would score as new ones. "
            f"Give {option('vocabulary').rstrip('=')} all the data that it was trained on, that of earlier runs "
            "included, or use fastsgd.Scorer."
        )


def _list_spellings(column: pa.Array, name: str) -> list[str]:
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


def _hash_spellings(name: str, spellings: set[str], rules: Spelling) -> dict[str, int]:
    tokens, seed = {spelling: category(rules.spell(spelling)) for spelling in sorted(spellings)}, salt(name)
    tokens |= {token.decode(): token for token in tokens.values()}
    return {spelling: murmur(token, seed) for spelling, token in tokens.items()}
