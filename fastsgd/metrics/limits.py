"""How an accumulator divides its memory."""

from dataclasses import dataclass

DEFAULT_BINS = 2**20

# A table takes 32 bytes a bin. Six can be alive: a report's, the state before an update, the state during
# it, a batch's two classes, and their merge. The last three, and a list of bin edges, belong to a lane.
_LANE_BIN_BYTES = 3 * 32 + 8
_BIN_BYTES = 3 * 32 + _LANE_BIN_BYTES
# A waiting row is a score, a label and a weight. Sorting copies them, and weights need an order as well.
_WAITING_ROW_BYTES = 17
_PLAIN_ROW_BYTES = 18
_WEIGHTED_ROW_BYTES = 52
_USABLE = 0.8  # The rest is for what the allocator keeps, and for the temporaries of a scan.
_MOST_BATCH_ROWS = 1 << 23  # Longer sorts gain nothing, and Ctrl-C has to wait for them.


@dataclass(frozen=True)
class Limits:
    max_bins: int
    waiting_rows: int
    lanes: int
    lane_bytes: int

    @classmethod
    def within(cls, budget: int, max_bins: int = DEFAULT_BINS, threads: int = 1) -> "Limits":
        usable = int(budget * _USABLE)
        bins = max(2, min(max_bins, int(0.7 * usable) // _BIN_BYTES))
        spare = max(0, usable - bins * _BIN_BYTES)
        waiting = min(max(4 * bins, 1 << 16), spare // (_WAITING_ROW_BYTES + _WEIGHTED_ROW_BYTES))
        spare -= waiting * _WAITING_ROW_BYTES
        lanes = min(threads, 4, 1 + spare // (3 * bins * _LANE_BIN_BYTES))
        spare -= (lanes - 1) * bins * _LANE_BIN_BYTES
        return cls(bins, max(1, waiting), lanes, spare // lanes)

    def batch_rows(self, weighted: bool) -> int:
        """The most rows that a lane may sort at once."""
        rows = self.lane_bytes // (_WEIGHTED_ROW_BYTES if weighted else _PLAIN_ROW_BYTES)
        return max(1, min(rows, _MOST_BATCH_ROWS))
