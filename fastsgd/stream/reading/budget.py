"""How a memory budget is shared out."""

from dataclasses import dataclass, replace

from fastsgd.core.resources import Resources
from fastsgd.io.base import Request

_MAX_BUFFER = 256_000_000  # A larger buffer mixes no better, and delays merges and checkpoints.
_MAX_CHUNK, _HEAD_BYTES = 4_000_000, 1_100_000
_DECODER_BYTES = 64_000_000  # of the budget, for each thread that decodes
MIN_BUFFERS = 4_000_000


@dataclass(frozen=True)
class Budget:
    """A quarter goes to reading and decoding. Of the rest, rows get up to two thirds and models what is left."""

    memory: int
    threads: int
    temp_dir: str | None
    outputs: int = 1  # margins a row, when scoring
    scans: int = 1  # that run side by side
    head_bytes: int = 0  # where only the first rows of a block are wanted
    planned: int = 0  # the threads that a resumed run began with, for which its chunks stay cut

    @classmethod
    def of(cls, resources: Resources, outputs: int = 1) -> "Budget":
        return cls(resources.memory, resources.threads, resources.temp_dir, outputs)

    @property
    def decoders(self) -> int:
        return min(self.threads, self._most_decoders)

    @property
    def _most_decoders(self) -> int:
        """However small its chunks, a thread that parses text keeps over 10 MB in the allocators."""
        return min(self.planned or self.threads, max(2, self.memory // _DECODER_BYTES))

    @property
    def is_tight(self) -> bool:
        """Whether a second thread that decodes makes the chunks very small."""
        return self.memory < 2 * _DECODER_BYTES

    @property
    def working(self) -> int:
        """Bytes for rows and models together."""
        return self.memory * 3 // 4

    def held(self, state_bytes: int = 0) -> int:
        """Bytes of rows that may be in memory beside models of this size."""
        return min(self.memory // 2, self.working - state_bytes)

    def buffer_bytes(self, state_bytes: int = 0) -> int:
        """One buffer is learned from while the next is filled."""
        return min(_MAX_BUFFER, self.held(state_bytes) // 2)

    @property
    def for_a_glance(self) -> "Budget":
        """For a read so light that threads would only take turns at the interpreter."""
        return replace(self, threads=1, planned=0)

    def for_heads(self, hashed: bool = False) -> "Budget":
        """For the first rows of a block. Threads, or a large chunk, would decode what is never used.

        Strings that are to be `hashed` take more room as they are decoded, and much work for each chunk.
        """
        return replace(self, threads=1, planned=0, head_bytes=_HEAD_BYTES * (3 if hashed else 1))

    def for_one_of(self, scans: int) -> "Budget":
        """For as many scans as there are threads."""
        return replace(self, threads=1, planned=0, scans=scans)

    @property
    def _chunk_share(self) -> int:
        return self.memory // (24 * (self._most_decoders * self.scans + 2))

    @property
    def spare_chunks(self) -> int:
        """Where there is room, twice as many chunks wait, so that a slow step leaves no thread idle."""
        return self.decoders + 2 if self._chunk_share >= 2 * _MAX_CHUNK else 0

    def request(self) -> Request:
        chunk_bytes = min(_MAX_CHUNK, max(500_000, self._chunk_share))
        # One block is in use, and several threads have two more under way. Each is held as decoded and as encoded.
        threads = self._most_decoders * self.scans
        block_bytes = min(8 * chunk_bytes, self.memory // 4 // (2 * (threads + 1 + 2 * (threads > 1))))
        if self.head_bytes:
            chunk_bytes, block_bytes = min(chunk_bytes, self.head_bytes), 0
        margins = -(-self.outputs // 8)
        return Request(
            chunk_bytes=chunk_bytes // margins,
            block_bytes=block_bytes // margins,
            memory=self.memory // 4 // self.scans,
            threads=self.decoders,
            temp_dir=self.temp_dir,
        )
