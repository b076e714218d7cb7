"""The names of a dataset's frequent hashed features, gathered in bounded memory while it is read."""

import contextlib
import itertools
import unicodedata

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fastsgd.core.rows import frozen
from fastsgd.features.encode import table_of
from fastsgd.features.hashing import Hashes, column_of_field, cross, hash_tokens, number_hashes, salt
from fastsgd.features.heavy_hitters import HeavyHitters, TokenSpans
from fastsgd.features.ngrams import Ngrams, find_ngrams
from fastsgd.features.text import CAPITALS, PHRASE, RUN, spell_text
from fastsgd.features.tokens import categories, strings
from fastsgd.stream.reading.budget import Budget
from fastsgd.stream.reading.pieces import measure_texts
from fastsgd.stream.reading.reader import EncodedChunk, Reader

MAX_NAMES = 2**15
_ENTRY_BYTES = 240  # in the table, and as a string in the end
_FIRST_ROWS = 40_000  # All of these are looked at; then a run of rows now and then.
_RUN, _EVERY, _RUNS = 2_000, 125_000, 8  # The gap between runs is at least this, and this part of the data.
_ROW_BYTES = 100  # of a text column, for each row that may be looked at
_PIECE = 2**17  # bytes of text that are spelled at a time, and the most features that they give
_HEADS = 8


class Vocabulary:
    """Names such as `country=DE` for a category, `title:free` for a word, and `a=1 & b=2` for a cross.

    Runs of words and of characters are so many that they have a table of their own.
    """

    def __init__(self, reader: Reader, budget: Budget) -> None:
        self._reader, self._features, self._budget = reader, reader.features, budget
        tables = 2 if any(own != Ngrams(own.column) for own in self._features.ngrams) else 1
        entries = min(MAX_NAMES, 1 << (budget.memory // 16 // _ENTRY_BYTES // tables).bit_length() - 1)
        self._fields = list(self._features.sources) or [("",)]
        self._entries, self._tables = entries, list[HeavyHitters]()
        self._tokens = np.zeros((tables, len(self._fields)), np.int64)  # looked at, by table and field
        self._text_bytes = dict.fromkeys(self._features.text, 0.0)  # that may still be looked at
        self._rows = self._allowed = self._passed = self._counted_at = 0

    def note(self, encoded: EncodedChunk) -> None:
        if not self._features.hashed:
            return
        self._passed += encoded.chunk.rows
        # In data known to be large, the runs that follow add up to enough.
        first = _FIRST_ROWS // 5 if (self._reader.rows or 0) >= 8 * _EVERY else _FIRST_ROWS
        if self._rows < first:
            self._count(encoded, first - self._rows)
        elif self._passed - self._counted_at >= max(_EVERY, (self._reader.rows or self._passed) // _RUNS):
            self._count(encoded, _RUN)

    def note_head(self, encoded: EncodedChunk, share: float) -> bool:
        """For the heads of blocks spread over the data, this `share` of them so far. Whether it needs no more."""
        if self._features.hashed and (short := int(_FIRST_ROWS * share) - self._rows) > 0:
            self._count(encoded, short)
        return self._rows >= int(_FIRST_ROWS * share)

    def names(self, earlier: dict[int, str]) -> dict[int, str]:
        """By full hash, commonest first. Those of a model that is being continued take turns with them."""
        if self._features.hashed and not self._tables:
            self._read_heads()
        found: dict[int, str] = {}
        for table, tokens in zip(self._tables, self._tokens, strict=False):
            found |= self._spell(table, tokens)
        if not earlier:
            return found
        turns = itertools.chain(*itertools.zip_longest(found.items(), earlier.items()))
        most = max(self._entries * len(self._tokens), len(earlier))
        return dict(itertools.islice(dict(filter(None, turns)).items(), most))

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
        chunk, features, binding = encoded.chunk, self._features, self._reader.bindings[encoded.ref.part]
        rows, allowed = min(most, chunk.rows), max(self._rows + most, self._allowed)
        for name in features.text:
            self._text_bytes[name] += (allowed - self._allowed) * _ROW_BYTES
        self._rows, self._allowed, self._counted_at = self._rows + rows, allowed, self._passed
        self._tables = self._tables or [HeavyHitters.empty(self._entries) for _ in self._tokens]
        if chunk.terms is not None:
            terms = strings(chunk.terms.names.slice(0, int(chunk.terms.indptr[rows])))
            self._add(0, 0, hash_tokens(terms, 0, tidy=False).hashes, TokenSpans.of(terms, False))
            return
        wanted = [name for name, use in binding.uses().items() if use == "string"]
        table = table_of(chunk, wanted).slice(0, rows)

        def spell(name: str) -> tuple[Hashes, TokenSpans | None]:
            if name in features.dense_places:
                return number_hashes(name, rows), None
            column = column_of_field(table, binding, name)
            if name in features.text:
                hashes, words = spell_text(column, salt(name), features.rules, Ngrams(name), _PIECE)
                return Hashes(hashes, words.indptr), TokenSpans.of(words, False)
            tokens = categories(column)
            return hash_tokens(tokens, salt(name), True), TokenSpans.of(tokens, True)

        for field, (first, *others) in enumerate(features.sources):
            if first in features.text and not others:
                self._count_text(column_of_field(table, binding, first), first, field)
                continue
            hashes, spans = spell(first)
            sides = [spans]
            for more, spans in map(spell, others):
                hashes, left, right = cross(hashes, more, rows)
                sides = [*(side and _pick(side, left) for side in sides), spans and _pick(spans, right)]
            self._add(0, field, hashes.entries, *filter(None, sides))

    def _count_text(self, column: pa.Array, name: str, field: int) -> None:
        """Count as many rows as the column's bytes allow. Runs of characters would crowd words out of a piece."""
        ngrams, sizes = find_ngrams(self._features.ngrams, name), measure_texts(column)
        before = np.cumsum(sizes) - sizes
        rows = int(np.searchsorted(before, self._text_bytes[name]))
        self._text_bytes[name] -= sizes[:rows].sum()
        starts = np.unique(before[:rows] // _PIECE, return_index=True)[1].tolist()
        for start, stop in itertools.pairwise([*starts, rows]):
            for asked in dict.fromkeys([Ngrams(name, ngrams.words), ngrams]):
                hashes, tokens = spell_text(
                    column[start:stop], salt(name), self._features.rules, asked, _PIECE
                )
                forms, spans = tokens.data[tokens.starts], TokenSpans.of(tokens, False)
                chosen = {1: forms == RUN} if asked.characters else {0: forms != PHRASE, 1: forms == PHRASE}
                for table, mask in chosen.items():
                    if len(picks := np.flatnonzero(mask)):
                        self._add(table, field, hashes[picks], _pick(spans, picks))

    def _add(self, table: int, field: int, hashes: NDArray[np.uint32], *sides: TokenSpans) -> None:
        self._tables[table].add(hashes, field, sides, int(self._tokens.sum()))
        self._tokens[table, field] += len(hashes)

    def _spell(self, table: HeavyHitters, counted: NDArray[np.int64]) -> dict[int, str]:
        # A column whose values hardly ever repeat holds ids, which have no place in a model file.
        repeats = np.bincount(table.fields, table.counts * (table.counts > 1), len(self._fields))
        ids = (counted >= 100) & (repeats < counted / 10)
        entries = np.flatnonzero(table.counts > ids[table.fields])
        entries = entries[np.lexsort((table.hashes[entries], ~table.counts[entries]))]
        names, fields = np.empty(len(entries), object), table.fields[entries]
        for field in np.unique(fields).tolist():
            columns, own = self._fields[field], np.flatnonzero(fields == field)
            hashed = [name for name in columns if name not in self._features.dense_places]
            tokens = (table.tokens(entries[own], side, len(hashed)) for side in range(len(hashed)))
            sides = [
                self._label(name, next(tokens)) if name in hashed else [name] * len(own) for name in columns
            ]
            names[own] = sides[0] if len(sides) == 1 else list(map(" & ".join, zip(*sides, strict=True)))
        return dict(zip(table.hashes[entries].tolist(), names.tolist(), strict=True))

    def _label(self, column: str, tokens: list[str]) -> list[str]:
        if self._features.kind == "terms":
            return [token.removeprefix("^") for token in tokens]
        if column not in self._features.text:
            return [f"{column}={token or '(missing)'}" for token in tokens]
        shown = {
            chr(RUN): "[{}]".format,
            chr(CAPITALS): str.upper,
            chr(PHRASE): lambda text: " ".join(text.split()),
        }
        return [
            f"{column}:{unicodedata.normalize('NFC', shown.get(token[0], str)(token[1:]))}"
            for token in tokens
        ]


def _pick(side: TokenSpans, picks: NDArray[np.int64]) -> TokenSpans:
    return side._replace(starts=frozen(side.starts[picks]), stops=frozen(side.stops[picks]))
