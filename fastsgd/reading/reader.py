"""A dataset bound to a model's features: its blocks, read as encoded rows."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastsgd.dataset import Dataset
from fastsgd.errors import DataError, listing, warn
from fastsgd.features.binding import Use, anchored, bind
from fastsgd.features.encode import column, encode
from fastsgd.features.faults import Faults
from fastsgd.features.labels import LabelEncoder, encode_weights
from fastsgd.features.names import Names, names_of
from fastsgd.features.spec import Column, Features
from fastsgd.reading.budget import Budget
from fastsgd.reading.joined import Numbers, SeparateValues
from fastsgd.reading.pipeline import ahead, in_order
from fastsgd.rows import Rows, row_numbers
from fastsgd.sources.base import Block, Chunk, Deferred, Origin, Part, Request


class BlockRef(NamedTuple):
    """A block, among all the parts."""

    part: int
    block: Block
    first: int | None  # rows of the whole dataset before it, where that is known without reading


@dataclass
class EncodedChunk:
    """One chunk, encoded. Bad rows that are to be skipped are still in it, marked in `faults`."""

    place: BlockRef
    chunk: Chunk
    rows: Rows
    faults: Faults
    result: Any = None  # of the work that `scan` was given

    def good(self) -> Rows:
        return self.rows if self.faults.bad is None else self.rows.take(np.flatnonzero(~self.faults.bad))


class Reader:
    """`labelled` says whether labels and weights are wanted; `training` allows sparse values to be float32."""

    def __init__(
        self, data: Dataset, parts: Sequence[Part], features: Features, *, labelled: bool, training: bool
    ) -> None:
        self.parts, self.features, self.skip_bad = list(parts), features, data._skip_bad
        self.name = (
            parts[0].name if len(parts) == 1 else f"{parts[0].name} with the {len(parts) - 1:,} after it"
        )
        optional = {*features.optional, *(() if training else self._partly_present())}
        self.bindings = [
            bind(features, anchored(data._roles, parts[0], part), part, labelled, optional) for part in parts
        ]
        # A stream's first chunk says nothing sure about the type of the next, and scoring rounds nothing.
        typed = training or all(part.addressable or part.file is not None for part in parts)
        narrow = not features.dense or (typed and all(binding.narrow for binding in self.bindings))
        self.dtype = np.dtype(np.float32 if narrow else np.float64)
        self._training, self._roles = training, data._roles
        self._labels, self._weights = (
            SeparateValues(found) if labelled and (found := find()) else None
            for find in (data._open_labels, data._open_weights)
        )
        self.places: list[BlockRef] = []
        self.rows: int | None = 0
        for number, part in enumerate(parts):
            for block in part.blocks():
                self.places.append(BlockRef(number, block, self.rows))
                self.rows = None if self.rows is None or block.rows is None else self.rows + block.rows
        if self.rows is not None:
            self.check_lengths(self.rows)

    @property
    def has_separate_values(self) -> bool:
        return self._labels is not None or self._weights is not None

    @property
    def all_parts(self) -> list[Part]:
        """The parts of the features, then those of separate labels and weights."""
        separate = (values for values in (self._labels, self._weights) if values)
        return [*self.parts, *(part for values in separate for part in values.parts)]

    def _partly_present(self) -> list[str]:
        if len(self.parts) == 1 or not all(part.layout().named for part in self.parts):
            return []
        shapes = {tuple(names_of(part.layout())): part for part in self.parts}
        shards = [Names(part.name, names) for names, part in shapes.items()]
        partly = [name for name in self.features.used if len({bool(each.find(name)) for each in shards}) == 2]
        for shard in shards:
            if absent := [name for name in partly if not shard.find(name)]:
                warn(
                    f"{shard.owner} lacks {listing(absent)}, which other shards have. Those values count as missing."
                )
        return partly

    def check_lengths(self, rows: int, more: bool = False) -> None:
        for apart, noun in ((self._labels, "labels"), (self._weights, "weights")):
            if apart is not None and (apart.rows < rows or (apart.rows > rows and not more)):
                count = f"over {apart.rows:,}" if more else f"{rows:,}"
                raise DataError(
                    f"{self.name} has {count} rows, but {apart.name} has {apart.rows:,} {noun}. Give one a row."
                )

    _check_lengths = check_lengths

    def find(self, part: int, name: Column, role: str) -> str:
        return Names.of(self.parts[part]).get(name, role)

    def extra_use(self, part: int, name: str) -> Use:
        """How to read a column that is wanted as it is. Text has no types, so a role given to it decides."""
        names, roles = Names.of(self.parts[part]), self._roles

        def among(columns: Sequence[Column]) -> bool:
            return any(
                name == (names.get(each, "keep") if names.is_position(each) else names.find(str(each)))
                for each in columns
            )

        if self.bindings[part].uses().get(name) == "string" or among((*roles.categorical, *roles.text)):
            return "string"
        return "number" if among(roles.numeric) else "any"

    def request(self, part: int, budget: Budget, features: bool = True, extra: Sequence[str] = ()) -> Request:
        binding, request = self.bindings[part], budget.request()
        uses = binding.target_uses() | (binding.uses() if features else {})
        uses |= {name: self.extra_use(part, name) for name in extra if name != binding.label}
        if self.parts[part].layout().kind == "sparse" and self.features.dense:
            request = dataclasses.replace(
                request, block_bytes=0, chunk_bytes=request.chunk_bytes // self.features.dense + 1
            )
        return dataclasses.replace(request, columns=uses, skip_bad=self.skip_bad)

    def scan(
        self,
        budget: Budget,
        encoder: LabelEncoder | None,
        places: Sequence[BlockRef] | None = None,
        *,
        features: bool = True,
        extra: Sequence[tuple[Column, str]] = (),
        work: Callable[[Rows], Any] | None = None,
    ) -> Generator[EncodedChunk, None, None]:
        """The chunks of these blocks, in order; with labels and weights if there is a `encoder`.

        `extra` names more columns to read, each with the option that asked for it. `work` runs on the decoding
        threads. With `features` off, only labels and weights are read.
        """
        chosen = self.places if places is None else places

        def jobs() -> Generator[Callable[[], EncodedChunk], None, None]:
            part = None
            for place in chosen:
                if place.part != part:
                    part = place.part
                    request = self.request(part, budget, features, [self.find(part, *each) for each in extra])
                chunks: Any = self.parts[place.part].read(place.block, request)
                if not features and self._all_apart(place):
                    chunks = self._blank_chunks(place, request)
                with contextlib.closing(chunks):
                    for deferred in chunks:
                        yield functools.partial(self._decode, place, deferred, features, work)

        # A user's iterator stays on the caller's thread, which a database cursor insists on.
        overlap = budget.decoders > 1 and all(part.file is not None for part in self.parts)
        place, first = None, 0
        # A block of known size may come whole, as several chunks' worth, which takes up the spare room.
        spare = budget.spare_chunks if overlap and all(each.block.rows is None for each in chosen) else 0
        pieces = in_order(ahead(jobs()) if overlap else jobs(), budget.decoders, spare)
        with contextlib.closing(pieces):
            for piece in pieces:
                if piece.place is not place:
                    place = piece.place
                    first = first if place.first is None else place.first
                if count := piece.chunk.rows:
                    self.check_lengths(first + count, more=True)
                    if encoder is not None:
                        self.label(piece, encoder, np.array([first]), np.array([count]))
                    first += count
                    yield piece
        if places is None:
            self.check_lengths(first if self.rows is None else self.rows)

    def _all_apart(self, place: BlockRef) -> bool:
        labelled = self.parts[place.part].layout().labelled
        return place.block.rows is not None and not labelled and not self.bindings[place.part].target_uses()

    def _blank_chunks(self, place: BlockRef, request: Request) -> Generator[Deferred, None, None]:
        rows, step = place.block.rows or 0, request.chunk_bytes // 16
        for first in range(0, rows, step):
            origin = Origin(self.parts[place.part].name, place.block.first + first)
            yield functools.partial(Chunk, min(step, rows - first), origin)

    def _decode(
        self, place: BlockRef, deferred: Deferred, features: bool, work: Callable[[Rows], Any] | None
    ) -> EncodedChunk:
        piece = self.encode(place, deferred(), features)
        if work is not None:
            piece.result = work(piece.rows)
        return piece

    def encode(self, place: BlockRef, chunk: Chunk, features: bool = True) -> EncodedChunk:
        faults = Faults(chunk.origin, self.skip_bad)
        if chunk.bad is not None:
            faults.mark(*chunk.bad)
        if not features:
            return EncodedChunk(place, chunk, Rows(np.empty((chunk.rows, 0), self.dtype)), faults)
        values = np.float32 if self._training else np.float64
        return EncodedChunk(
            place, chunk, encode(chunk, self.bindings[place.part], self.dtype, values, faults), faults
        )

    def label(self, piece: EncodedChunk, encoder: LabelEncoder, starts: Numbers, lengths: Numbers) -> None:
        """Add labels and weights to a piece that holds these ranges of the whole dataset's rows."""
        chunk, faults, binding = piece.chunk, piece.faults, self.bindings[piece.place.part]

        def values(apart: SeparateValues | None, name: str | None, own: Any) -> Any:
            faults.origin = chunk.origin
            if apart is None:
                return own if name is None else column(chunk, name)
            offsets = row_numbers(starts - starts[0], lengths) if len(starts) > 1 else None
            faults.origin = Origin(apart.name, int(starts[0]), offsets=offsets)
            return apart.take(starts, lengths)

        weights: NDArray[np.float64] = np.empty(0)
        if (found := values(self._weights, binding.weight, chunk.weights)) is not None:
            weights = encode_weights(found, None if self._weights else binding.weight, faults)
        if (found := values(self._labels, binding.label, chunk.labels)) is None:
            raise DataError(f"{chunk.origin.place(0)}: the labels are missing from here on.")
        codes = encoder.encode(found, None if self._labels else binding.label, faults)
        faults.origin = chunk.origin
        piece.rows = dataclasses.replace(piece.rows, codes=codes, weights=weights)
