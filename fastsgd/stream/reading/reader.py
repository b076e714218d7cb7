"""A dataset bound to a model's features: its blocks, read as encoded rows."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastsgd.core.errors import DataError, listing, option, quoted, warn
from fastsgd.core.rows import RowNumbers, Rows
from fastsgd.features.binding import anchored, bind
from fastsgd.features.conform import conform
from fastsgd.features.encode import column, encode
from fastsgd.features.faults import RowFaults
from fastsgd.features.labels import LabelEncoder, encode_weights
from fastsgd.features.names import Names, names_of
from fastsgd.features.spec import Features
from fastsgd.io.base import Chunk, Deferred, Origin, Part, Request, Use
from fastsgd.io.csv.part import value_format
from fastsgd.io.dataset import Dataset
from fastsgd.io.files import File
from fastsgd.io.roles import Column
from fastsgd.stream.reading.budget import Budget
from fastsgd.stream.reading.first_strings import FirstStrings
from fastsgd.stream.reading.pieces import feature_pieces, table_pieces
from fastsgd.stream.reading.ranges import Numbers
from fastsgd.stream.reading.separate import SeparateValues
from fastsgd.stream.reading.shards import BlockRef, Shards

_WIDE = (
    4096  # columns, past which the work on a chunk is Python's, and more chunks in flight only take memory
)
_COLUMN_BYTES = 7000  # measured, for a Parquet footer and the objects of a chunk


@dataclass
class EncodedChunk:
    """One chunk, encoded. Bad rows that are to be skipped are still in it, marked in `faults`."""

    ref: BlockRef
    chunk: Chunk
    rows: Rows
    faults: RowFaults
    stored: Chunk  # as the source holds it, whereas `chunk` has the values as the model reads them
    result: Any = None  # of the work that `scan` was given

    def good(self) -> Rows:
        return self.rows if self.faults.bad is None else self.rows.take(np.flatnonzero(~self.faults.bad))


class Reader(Shards):
    """`labelled` says whether labels and weights are wanted; `training` allows sparse values to be float32."""

    def __init__(
        self, data: Dataset, parts: Sequence[Part], features: Features, *, labelled: bool, training: bool
    ) -> None:
        if data._dialect.na_values is not None:
            features = dataclasses.replace(features, na_values=tuple(data._dialect.na_values))
        self.features, self._training, self.roles = features, training, data._roles
        optional = {*features.optional, *(() if training else _partly_present(features, parts))}
        keeps_weight = training and data._weights is None
        self.bindings = [
            bind(features, anchored(data._roles, parts[0], part), part, labelled, optional, keeps_weight)
            for part in parts
        ]
        lacking = [part.name for part, own in zip(parts, self.bindings, strict=True) if own.weight is None]
        if keeps_weight and 0 < len(lacking) < len(parts):
            raise DataError(
                f"{lacking[0]} lacks the weight column {quoted(features.weight)}, which the other files have. "
                f"Restore it, or go without by giving {option('ignore', [features.weight])}."
            )
        # A stream's first chunk says nothing sure about the type of the next, and scoring rounds nothing.
        typed = training or all(part.addressable or part.file is not None for part in parts)
        narrow = not features.dense or (typed and all(binding.narrow for binding in self.bindings))
        narrow &= training or not features.curves
        self.dtype = np.dtype(np.float32 if narrow else np.float64)
        super().__init__(data, parts, labelled)
        self.first_strings = FirstStrings(features.categorical if training else ())
        self._own_labels = labelled and self._labels is None

    @functools.cached_property
    def has_columns(self) -> bool:
        """Whether the dense values can stay where they are decoded. Other sources may hold more behind a column."""
        features = self.features
        plain = features.kind == "columns" and all(length is None for _, length in features.numeric)
        tables = all(
            type(part.file) is File and part.layout().kind == "table" and not part.gives_dense()
            for part in self.parts
        )
        return bool(features.dense and plain and tables and not features.expanded and not self.skip_bad)

    @functools.cached_property
    def overhead_bytes(self) -> int:
        """What the description of a very wide table takes, beyond what the process's fixed allowance covers."""
        extra = len(self.features.numeric) - _WIDE
        by_column = extra > 0 and all(
            part.layout().kind == "table" and not part.gives_dense() for part in self.parts
        )
        return extra * _COLUMN_BYTES * by_column

    def find(self, part: int, name: Column, role: str) -> str:
        return Names.of(self.parts[part]).get(name, role)

    def extra_use(self, part: int, name: str) -> Use:
        """How to read a column that is wanted as it is. Text has no types, so a role given to it decides."""
        names, roles = Names.of(self.parts[part]), self.roles

        def among(columns: Sequence[Column]) -> bool:
            return any(
                name == (names.get(given, "keep") if names.is_position(given) else names.find(str(given)))
                for given in columns
            )

        use, is_csv = self.bindings[part].uses().get(name), value_format(self.parts[part]) is not None
        if use == "string" or among((*roles.categorical, *roles.text)):
            # Under earlier rules only the reader of a text file makes a category's "NA" missing.
            return "written" if is_csv and (use is None or self.features.rules >= 3) else "string"
        return "number" if among(roles.numeric) else "kept" if is_csv and use is None else "any"

    def request(self, part: int, budget: Budget, features: bool = True, extra: Sequence[str] = ()) -> Request:
        binding, request = self.bindings[part], budget.request()
        uses = binding.target_uses() | (binding.uses() if features else {})
        # A matrix has one set of missing values.
        plain = not (self.features.na_values and self.features.dates)
        if (
            plain
            and self.parts[part].gives_dense()
            and all(uses.get(name) == "number" for name in binding.dense_names)
        ):
            request = dataclasses.replace(request, dense=tuple(binding.dense_names))
            moved = set(request.dense) - {
                binding.columns.get(name, (name,))[0] for name in self.features.times
            }
            uses = {name: use for name, use in uses.items() if name not in moved} | binding.target_uses()
        uses |= {name: self.extra_use(part, name) for name in extra if name != binding.label}
        if binding.label and uses[binding.label] == "any" and value_format(self.parts[part]):
            uses[binding.label] = "label"
        if self.parts[part].layout().kind == "sparse" and self.features.dense:
            request = dataclasses.replace(
                request, block_bytes=0, chunk_bytes=request.chunk_bytes // self.features.dense + 1
            )
        keeps_all = bool(extra) and set(extra) >= set(Names.of(self.parts[part]).all)
        request = dataclasses.replace(
            request,
            first_spelling=self.features.respelled is None,
            every_column=keeps_all or (self._training and self.roles.features is None),
        )
        return dataclasses.replace(request, columns=uses, skip_bad=self.skip_bad, own_labels=self._own_labels)

    def scan(
        self,
        budget: Budget,
        encoder: LabelEncoder | None,
        refs: Sequence[BlockRef] | None = None,
        *,
        features: bool = True,
        extra: Callable[[int], Sequence[str]] | None = None,
        work: Callable[[EncodedChunk], Any] | None = None,
        in_place: bool = False,
    ) -> Generator[EncodedChunk, None, None]:
        """The chunks of these blocks, in order; with labels and weights if there is an `encoder`.

        `extra` gives, for a part's number, the names of more columns to read. `work` runs on the decoding
        threads. With `features` off, only labels and weights are read. `in_place` is as for `encode`.
        """
        budget = budget.for_a_glance if self._is_light(budget, features) else budget
        names_in = extra or (lambda part: ())

        def request(part: int) -> Request:
            return self.request(part, budget, features, names_in(part))

        def decode(ref: BlockRef, chunk: Chunk) -> EncodedChunk:
            encoded = self.encode(ref, chunk, features, in_place)
            if work is not None:
                encoded.result = work(encoded)
            return encoded

        def cut(ref: BlockRef, chunk: Chunk, request: Request) -> list[Chunk]:
            names = names_in(ref.part)
            pieces = feature_pieces(chunk, self.bindings[ref.part], request)
            return [smaller for piece in pieces for smaller in table_pieces(piece, request, names)]

        read = self._read if features or extra else self._read_targets
        with contextlib.closing(self._scan(budget, request, decode, refs, read, cut)) as scan:
            for first, encoded in scan:
                if encoder is not None:
                    self.label(encoded, encoder, np.array([first]), np.array([encoded.chunk.rows]))
                yield encoded

    def _is_light(self, budget: Budget, features: bool) -> bool:
        """Tell whether threads would only take turns at the interpreter, so that one with larger chunks is faster.

        Threads still pay where they parse or hash text, score many classes, or wait for a network.
        """
        local = all(part.file is None or type(part.file) is File for part in self.parts)
        small = budget.is_tight and not self.features.text and budget.outputs == 1
        return self.overhead_bytes > 0 or (local and self.rows is not None and (small or not features))

    def _read_targets(self, ref: BlockRef, request: Request) -> Iterator[Deferred]:
        """A block of known size that holds neither labels nor weights is not read: its chunks are blank."""
        part, rows, step = self.parts[ref.part], ref.block.rows, request.chunk_bytes // 16
        if rows is None or part.layout().labelled or self.bindings[ref.part].target_uses():
            return self._read(ref, request)
        return (
            functools.partial(Chunk, min(step, rows - first), Origin(part.name, ref.block.first + first))
            for first in range(0, rows, step)
        )

    def encode(
        self, ref: BlockRef, chunk: Chunk, features: bool = True, in_place: bool = False
    ) -> EncodedChunk:
        """With `in_place`, where the reader `has_columns`, the dense part is `Columns`, not searched for infinities."""
        faults, binding, stored = self._faults(chunk), self.bindings[ref.part], chunk
        if features or self.features.na_values:
            chunk = conform(chunk, binding, faults)
        if not features:
            return EncodedChunk(ref, chunk, Rows(np.empty((chunk.rows, 0), self.dtype)), faults, stored)
        values_dtype = np.float32 if self._training else np.float64
        rows = encode(chunk, binding, self.dtype, values_dtype, faults, in_place and self.has_columns)
        return EncodedChunk(ref, chunk, rows, faults, stored)

    def label(self, encoded: EncodedChunk, encoder: LabelEncoder, starts: Numbers, lengths: Numbers) -> None:
        """Add labels and weights to a chunk that holds these ranges of the whole dataset's rows."""
        chunk, faults, binding = encoded.chunk, encoded.faults, self.bindings[encoded.ref.part]

        def checked(
            check: Callable[..., Any], separate: SeparateValues | None, name: str | None, own: Any
        ) -> Any:
            if separate is None:
                values = own if name is None else column(chunk, name)
                return None if values is None else check(values, name, faults)
            offsets = RowNumbers(starts - starts[0], lengths) if len(starts) > 1 else None
            with faults.located(Origin(separate.name, int(starts[0]), offsets=offsets)):
                return check(separate.take(starts, lengths), None, faults)

        weights = checked(encode_weights, self._weights, binding.weight, chunk.weights)
        if (codes := checked(encoder.encode, self._labels, binding.label, chunk.labels)) is None:
            raise DataError(f"{chunk.origin.place(0)}: the labels are missing from here on.")
        self.first_strings.add(chunk, binding, codes, int(starts[0]), int(starts[-1] + lengths[-1]))
        encoded.rows = dataclasses.replace(
            encoded.rows, codes=codes, weights=np.empty(0) if weights is None else weights
        )


def _partly_present(features: Features, parts: Sequence[Part]) -> list[str]:
    if len(parts) == 1 or not all(part.layout().named for part in parts):
        return []
    shapes = {tuple(names_of(part.layout())): part for part in parts}
    shards = [Names(part.name, names) for names, part in shapes.items()]
    partly = [name for name in features.used if len({bool(shard.find(name)) for shard in shards}) == 2]
    for shard in shards:
        if absent := [name for name in partly if not shard.find(name)]:
            warn(
                f"{shard.owner} lacks {listing(absent)}, which other shards have. Those values count as missing."
            )
    return partly
