"""Categories, text and their crosses as hashed slots. docs/reference/hashing.md specifies each version of the rules."""

import functools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fastsgd.core.errors import DataError, quoted
from fastsgd.core.jit import bare_kernel, inline, kernel
from fastsgd.core.rows import frozen, row_numbers, take_ranges
from fastsgd.features.binding import Binding
from fastsgd.features.murmur import SHORT, load_short, murmur, murmur_short, murmur_word
from fastsgd.features.ngrams import Ngrams, find_ngrams
from fastsgd.features.text import hash_text
from fastsgd.features.tokens import Tokens, list_texts, strings
from fastsgd.io.base import Origin
from fastsgd.io.columns import column_of, join_alike, validity, values_of
from fastsgd.io.kinds import kind_of

_u = np.uint64
_TRUE, _FALSE = tuple(b"true"), tuple(b"false")


class Hashes(NamedTuple):
    """The entries that one field gives some rows."""

    hashes: NDArray[np.uint32]  # of each entry; or with `codes`, of each distinct value
    indptr: NDArray[np.int64] | None  # None where every row has exactly one
    values: NDArray[np.floating] | None = None  # None where all are 1
    codes: NDArray[np.uint32] | None = None  # each entry's position in `hashes`

    @property
    def entries(self) -> NDArray[np.uint32]:
        """The hash of each entry."""
        return self.hashes if self.codes is None else self.hashes.take(self.codes)


@inline
def _is_space(byte: int) -> bool:
    return byte == 32 or 9 <= byte <= 13


@inline
def canonical(data: NDArray[np.uint8], start: int, stop: int) -> tuple[int, int, int]:
    """The range of a category that counts, and 32 if its letters are to be lower-cased, else 0.

    Spaces around it go, as does a fraction of zeros after a plain integer, and any spelling of true or
    false is one value: so a code hashes alike in a text file and in a typed column.
    """
    while start < stop and _is_space(data[_u(start)]):
        start += 1
    while start < stop and _is_space(data[_u(stop - 1)]):
        stop -= 1
    if stop - start < 3:
        return start, stop, 0
    if data[_u(stop - 1)] == 48:
        dot = stop - 1
        while dot > start and data[_u(dot)] == 48:
            dot -= 1
        first = start + (data[_u(start)] == 45)
        integer = data[_u(dot)] == 46 and first < dot and (data[_u(first)] != 48 or first + 1 == dot)
        if integer:
            for at in range(first, dot):
                integer &= 48 <= data[_u(at)] <= 57
        return start, dot if integer else stop, 0
    boolean = (data[_u(start)] | 32 == (_TRUE[0] if stop - start == 4 else _FALSE[0])) & (
        4 <= stop - start <= 5
    )
    if boolean:
        for at in range(stop - start):
            boolean &= data[_u(start + at)] | 32 == (_TRUE[at] if stop - start == 4 else _FALSE[at])
    return start, stop, 32 if boolean else 0


@bare_kernel
def _hash_ranges(
    data: NDArray[np.uint8],
    starts: NDArray[np.int64],
    stops: NDArray[np.int64],
    salts: NDArray[np.int64],
    tidy: bool,
    out: NDArray[np.uint32],
) -> None:
    """Each row of `salts` has the first and the end of some ranges, and their salt."""
    for group in range(len(salts)):
        for at in range(_u(salts[group, 0]), _u(salts[group, 1])):
            start, stop, fold = canonical(data, starts[at], stops[at]) if tidy else (starts[at], stops[at], 0)
            if (
                (stop - start <= SHORT) & (fold == 0) & (start + 20 <= len(data))
            ):  # Its length costs no branch.
                first, second, rest, length = load_short(data, start, stop)
                out[at] = murmur_short(first, second, rest, length, np.uint32(salts[group, 2]))
            else:
                out[at] = murmur(data, start, stop, np.uint32(salts[group, 2]), fold)


def hash_tokens(tokens: Tokens, seed: int, tidy: bool) -> Hashes:
    out = np.empty(len(tokens.starts), np.uint32)
    _hash_ranges(*tokens[:3], np.array([[0, len(out), seed]]), tidy, out)
    return Hashes(out, tokens.indptr)


@functools.lru_cache(maxsize=1 << 14)
def hash_bytes(data: bytes, seed: int = 0) -> int:
    edges = frozen(np.array([0, len(data)], np.int64))
    return int(
        hash_tokens(Tokens(np.frombuffer(data, np.uint8), edges[:1], edges[1:]), seed, False).hashes[0]
    )


def salt(column: str) -> int:
    return hash_bytes(column.encode())


def number_hashes(column: str, rows: int) -> Hashes:
    """What stands for a numeric column in a cross."""
    return Hashes(np.full(rows, salt(column), np.uint32), None)


def hash_terms(names: pa.Array) -> NDArray[np.uint32]:
    """VW's `namespace^feature` names, which need no salt."""
    return hash_tokens(strings(names), 0, tidy=False).hashes


def column_of_field(table: pa.RecordBatch, binding: Binding, name: str) -> pa.Array:
    """A batch in which every list is missing has no type of list. It is given one, so that its rows score alike."""
    found = binding.columns.get(name)
    column = table.column(found[0]) if found else pa.nulls(table.num_rows)
    if name not in binding.features.lists or kind_of(column.type) not in ("null", "number", "string"):
        return column
    items = list_texts(column)[0]
    return pa.LargeListArray.from_arrays(
        column_of(np.append(0, np.cumsum(validity(items)))), items.drop_null()
    )


def _is_coded(column: pa.Array, name: str, origin: Origin) -> bool:
    """Tell whether to hash the column's dictionary in place of its rows. Raise if it can be neither."""
    if (kind := kind_of(column.type)) == "unusable":
        raise DataError(f"{origin.name}, column {quoted(name)} holds {column.type}, where text is expected.")
    coded = isinstance(column, pa.DictionaryArray) and kind in ("string", "number")
    return coded and len(column.dictionary) <= len(column)


def hash_column(
    column: pa.Array, name: str, binding: Binding, origin: Origin, crossed: bool = False
) -> Hashes:
    """Hash a column of categories or of text. A text that is to be `crossed` gives its words alone."""
    features = binding.features
    if name not in features.text:
        return _hash_categories({name: column}, origin)[name]
    coded = _is_coded(column, name, origin)
    ngrams = Ngrams(name) if crossed else find_ngrams(features.ngrams, name)
    if not ngrams.words:
        return Hashes(np.empty(0, np.uint32), np.zeros(len(column) + 1, np.int64))
    try:
        hashes, indptr, values = hash_text(
            column.dictionary if coded else column, salt(name), features.rules, ngrams
        )
    except pa.ArrowInvalid as error:
        raise DataError(
            f"{origin.name}, column {quoted(name)} is not UTF-8 text. Decode it first."
        ) from error
    texts = Hashes(hashes, indptr, values if features.rules >= 3 else None)
    return _repeat_texts(texts, column.indices, name, origin) if coded else texts


def _hash_categories(columns: Mapping[str, pa.Array], origin: Origin) -> dict[str, Hashes]:
    coded = {name for name, column in columns.items() if _is_coded(column, name, origin)}
    texts, indptrs, found = {}, {}, dict[str, Hashes]()
    for name, column in columns.items():
        texts[name], indptrs[name] = list_texts(column.dictionary if name in coded else column)
    for joined, places in join_alike(texts):
        hashes = np.empty(len(joined), np.uint32)
        salts = np.array([(at.start, at.stop, salt(name)) for name, at in places.items()])
        _hash_ranges(*strings(joined)[:3], salts, True, hashes)
        found |= {name: Hashes(hashes[at], indptrs[name]) for name, at in places.items()}
    for name in filter(coded.__contains__, columns):
        found[name] = _with_codes(found[name].hashes, columns[name].indices, name, origin)
    return found


def _with_codes(levels: NDArray[np.uint32], indices: pa.Array, name: str, origin: Origin) -> Hashes:
    """Arrow's own codes serve, unless there are nulls, which get one more level."""
    codes = values_of(indices).astype(np.int32, copy=False).view(np.uint32)
    if indices.null_count:
        stored, codes = frozen(codes), np.empty_like(codes)
        _code_nulls(stored, validity(indices), len(levels), codes)
        levels = np.append(levels, np.uint32(hash_bytes(b"", salt(name))))
    if len(codes) and codes.max() >= len(levels):
        raise _damaged(name, origin)
    return Hashes(levels, None, codes=codes)


def _damaged(name: str, origin: Origin) -> DataError:
    return DataError(f"{origin.name}, column {quoted(name)} is damaged: a code has no value. Write it again.")


def _repeat_texts(texts: Hashes, codes: pa.Array, name: str, origin: Origin) -> Hashes:
    """Give each row its features, from those of a dictionary's values."""
    assert texts.indptr is not None
    null, valid = len(texts.indptr) - 1, validity(codes)
    picks = np.where(valid, values_of(codes).astype(np.int64), null)
    if (valid & ((picks < 0) | (picks >= null))).any():
        raise _damaged(name, origin)
    if np.array_equal(picks, np.arange(null)):  # Texts seldom repeat.
        return texts
    starts, indptr = texts.indptr[picks], np.append(0, np.cumsum(np.append(np.diff(texts.indptr), 0)[picks]))
    values = None if texts.values is None else take_ranges(texts.values, starts, indptr)
    return Hashes(take_ranges(texts.hashes, starts, indptr), indptr, values)


@bare_kernel
def _code_nulls(
    codes: NDArray[np.uint32], valid: NDArray[np.bool_], null: int, out: NDArray[np.uint32]
) -> None:
    """A stored code that equals `null` is out of range, and stays so."""
    own = np.uint32(null)
    for at in range(_u(len(codes))):
        code = codes[at]
        out[at] = np.uint32(code | np.uint32(code == own) << 31) if valid[at] else own


@kernel
def _combine(left: NDArray[np.uint32], right: NDArray[np.uint32]) -> NDArray[np.uint32]:
    out = np.empty(len(left), np.uint32)
    for at in range(len(left)):
        out[at] = murmur_word(right[at], left[at])
    return out


def cross(left: Hashes, right: Hashes, rows: int) -> tuple[Hashes, NDArray[np.int64], NDArray[np.int64]]:
    """The hash of every pair of a row's tokens, and which two tokens each pair is."""
    if left.indptr is None and right.indptr is None:
        return Hashes(_combine(left.entries, right.entries), None), np.arange(rows), np.arange(rows)
    a, b = (np.arange(rows + 1) if side.indptr is None else side.indptr for side in (left, right))
    pairs = np.diff(a) * np.diff(b)
    outer, inner = np.divmod(row_numbers(np.zeros(rows, np.int64), pairs), np.repeat(np.diff(b), pairs))
    outer, inner = outer + np.repeat(a[:-1], pairs), inner + np.repeat(b[:-1], pairs)
    amounts = [
        side.values[picks] for side, picks in ((left, outer), (right, inner)) if side.values is not None
    ]
    values = np.prod(amounts, axis=0, dtype=np.float64) if amounts else None
    hashes = _combine(left.entries[outer], right.entries[inner])
    return Hashes(hashes, np.append(0, np.cumsum(pairs)), values), outer, inner


def hash_columns(table: pa.RecordBatch, binding: Binding, origin: Origin) -> list[Hashes]:
    """Hash each of `Features.sources`."""
    features, rows = binding.features, table.num_rows
    columns = {name: column_of_field(table, binding, name) for name in features.categorical}
    categories = _hash_categories(columns, origin)

    @functools.cache
    def hash_one(name: str, crossed: bool) -> Hashes:
        if name in categories:
            return categories[name]
        if name in features.dense_places:
            return number_hashes(name, rows)
        return hash_column(column_of_field(table, binding, name), name, binding, origin, crossed)

    return [
        functools.reduce(
            lambda left, right: cross(left, right, rows)[0],
            (hash_one(name, len(names) > 1 and name in features.text) for name in names),
        )
        for names in features.sources
    ]
