"""The names of a dataset's frequent hashed features, gathered in bounded memory while it is read."""

import contextlib
import itertools

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.rows import frozen
from fastsgd.features.encode import table_of
from fastsgd.features.hashing import column_of_field, cross, hash_tokens, number_hashes, salt, tokenise
from fastsgd.features.heavy_hitters import HeavyHitters, TokenSpans
from fastsgd.features.tokens import strings
from fastsgd.stream.reading.budget import Budget
from fastsgd.stream.reading.reader import EncodedChunk, Reader

MAX_NAMES = 2**15
_ENTRY_BYTES = 240  # in the table, and as a string in the end
_FIRST_ROWS = 40_000  # All of these are looked at; then a run of rows for every so many that pass.
_RUN, _EVERY = 2_000, 125_000
_HEADS = 8


class Vocabulary:
    """Names such as `country=DE` for a category, `title:free` for a word, and `a=1 & b=2` for a cross."""

    def __init__(self, reader: Reader, budget: Budget) -> None:
        self._reader, self._features, self._budget = reader, reader.features, budget
        self._entries = min(MAX_NAMES, 1 << (budget.memory // 16 // _ENTRY_BYTES).bit_length() - 1)
        self._table: HeavyHitters | None = None
        self._columns = (*self._features.categorical, *self._features.text)
        self._fields = list(self._features.sources) or [("",)]
        self._tokens = np.zeros(len(self._fields), np.int64)  # looked at, by field
        self._rows = self._passed = self._clock = 0

    def note(self, encoded: EncodedChunk) -> None:
        if not self._features.hashed:
            return
        self._passed += encoded.chunk.rows
        # In data known to be large, the runs that follow add up to enough.
        first = _FIRST_ROWS // 4 if (self._reader.rows or 0) >= 8 * _EVERY else _FIRST_ROWS
        if self._rows < first:
            self._count(encoded, first - self._rows)
        elif self._passed >= _EVERY:
            self._count(encoded, _RUN)

    def note_head(self, encoded: EncodedChunk, share: float) -> bool:
        """For the heads of blocks spread over the data, this `share` of them so far. Whether it needs no more."""
        if self._features.hashed and (short := int(_FIRST_ROWS * share) - self._rows) > 0:
            self._count(encoded, short)
        return self._rows >= int(_FIRST_ROWS * share)

    def names(self, earlier: dict[int, str]) -> dict[int, str]:
        """By full hash, commonest first. Those of a model that is being continued take turns with them."""
        if self._features.hashed and self._table is None:
            self._read_heads()
        found = {} if self._table is None else self._spelled(self._table)
        if not earlier:
            return found
        turns = itertools.chain(*itertools.zip_longest(found.items(), earlier.items()))
        return dict(itertools.islice(dict(filter(None, turns)).items(), max(self._entries, len(earlier))))

    def _read_heads(self) -> None:
        reader = self._reader
        refs = [ref for ref in reader.refs if not reader.parts[ref.part].once]
        refs = refs[:: -(-len(refs) // _HEADS) or 1]
        for done, ref in enumerate(refs, 1):
            with contextlib.closing(reader.scan(self._budget.for_heads(), None, [ref])) as scan:
                for encoded in scan:
                    if self.note_head(encoded, done / len(refs)):
                        break

    def _count(self, encoded: EncodedChunk, most: int) -> None:
        chunk, binding, rows = (
            encoded.chunk,
            self._reader.bindings[encoded.ref.part],
            min(most, encoded.chunk.rows),
        )
        self._rows, self._passed = self._rows + rows, 0
        if chunk.terms is not None:
            terms = strings(chunk.terms.names.slice(0, int(chunk.terms.indptr[rows])))
            self._add(hash_tokens(terms, 0, tidy=False).hashes, 0, TokenSpans.of(terms, False))
            return
        wanted = [name for name, use in binding.uses().items() if use == "string"]
        table, crossed = table_of(chunk, wanted).slice(0, rows), {}
        for field, name in enumerate(self._columns):
            tokens = tokenise(column_of_field(table, binding, name), name, binding, chunk.origin)
            side = TokenSpans.of(tokens, name not in self._features.text)
            hashes = hash_tokens(tokens, salt(name), side.tidy)
            self._add(hashes.entries, field, side)
            if any(name in pair for pair in self._features.cross):
                crossed[name] = hashes, side
        for field, names in enumerate(self._features.cross, len(self._columns)):
            parts = [crossed.get(name) or (number_hashes(name, rows), None) for name in names]
            hashes, sides = parts[0][0], [parts[0][1]]
            for more, spans in parts[1:]:
                hashes, left, right = cross(hashes, more, rows)
                sides = [*(each and _picked(each, left) for each in sides), spans and _picked(spans, right)]
            self._add(hashes.entries, field, *filter(None, sides))

    def _add(self, hashes: NDArray[np.uint32], field: int, *sides: TokenSpans) -> None:
        self._table = self._table or HeavyHitters.empty(self._entries)
        self._table.add(hashes, field, sides, self._clock)
        self._tokens[field] += len(hashes)
        self._clock += len(hashes)

    def _spelled(self, table: HeavyHitters) -> dict[int, str]:
        # A column whose values hardly ever repeat holds ids, which have no place in a model file.
        repeats = np.bincount(table.fields, table.counts * (table.counts > 1), len(self._fields))
        ids = (self._tokens >= 100) & (repeats < self._tokens / 10)
        entries = np.flatnonzero(table.counts > ids[table.fields])
        entries = entries[np.lexsort((table.hashes[entries], ~table.counts[entries]))]
        names, fields = np.empty(len(entries), object), table.fields[entries]
        for field in np.unique(fields).tolist():
            columns, own = self._fields[field], np.flatnonzero(fields == field)
            hashed = [name for name in columns if name not in self._features.dense_places]
            tokens = (table.tokens(entries[own], side, len(hashed)) for side in range(len(hashed)))
            sides = [
                self._labelled(name, next(tokens)) if name in hashed else [name] * len(own)
                for name in columns
            ]
            names[own] = sides[0] if len(sides) == 1 else list(map(" & ".join, zip(*sides, strict=True)))
        return dict(zip(table.hashes[entries].tolist(), names.tolist(), strict=True))

    def _labelled(self, column: str, tokens: list[str]) -> list[str]:
        if self._features.kind == "terms":
            return [token.removeprefix("^") for token in tokens]
        prefix = column + (":" if column in self._features.text else "=")
        return [prefix + (token or "(missing)") for token in tokens]


def _picked(side: TokenSpans, picks: NDArray[np.int64]) -> TokenSpans:
    return side._replace(starts=frozen(side.starts[picks]), stops=frozen(side.stops[picks]))
