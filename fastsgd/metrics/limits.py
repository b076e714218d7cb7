"""How an accumulator divides its memory."""

from dataclasses import dataclass

DEFAULT_BINS = 2**20

# A table takes 32 bytes a bin. Three can be alive for a tally: a report's, the state before an update, and
# the state during it. A lane adds a batch's two classes, their merge, and a list of bin edges.
_TALLY_BIN_BYTES = 3 * 32
_LANE_BIN_BYTES = 3 * 32 + 8
_TALLY_BYTES = 5000  # The Python objects of a tally and its report.
# A waiting row is a score, a label and a weight. Sorting copies them, and weights need an order as well.
_WAITING_ROW_BYTES = 17
_PLAIN_ROW_BYTES = 18
_WEIGHTED_ROW_BYTES = 52
_USABLE = 0.8  # The rest is for what the allocator keeps, and for the temporaries of a scan.
_FOR_BINS = 0.7
_MOST_BATCH_ROWS = 1 << 23  # Longer sorts gain nothing, and Ctrl-C has to wait for them.
_LEAST_GROUP_BINS = 32


@dataclass(frozen=True)
class Limits:
    max_bins: int
    waiting_rows: int
    lanes: int
    lane_bytes: int
    exact_rows: int  # The most rows to hold at once where each may need a bin.
    threads: int = 1  # For work that, unlike a lane's, takes no memory of its own.

    @classmethod
    def within(cls, budget: int, max_bins: int = DEFAULT_BINS, threads: int = 1) -> "Limits":
        usable, bin_bytes = int(budget * _USABLE), _TALLY_BIN_BYTES + _LANE_BIN_BYTES
        affordable = max(2, int(_FOR_BINS * usable) // bin_bytes)
        bins = min(max_bins, affordable)
        spare = max(0, usable - bins * bin_bytes)
        waiting = min(max(4 * bins, 1 << 16), spare // (_WAITING_ROW_BYTES + _WEIGHTED_ROW_BYTES))
        spare -= waiting * _WAITING_ROW_BYTES
        lanes = min(threads, 4, 1 + spare // (3 * bins * _LANE_BIN_BYTES))
        spare -= (lanes - 1) * bins * _LANE_BIN_BYTES
        return cls(
            bins, max(1, waiting), lanes, spare // lanes, min(affordable // 2, DEFAULT_BINS), min(threads, 8)
        )

    def batch_rows(self, weighted: bool) -> int:
        """The most rows that a lane may sort at once."""
        rows = self.lane_bytes // (_WEIGHTED_ROW_BYTES if weighted else _PLAIN_ROW_BYTES)
        return max(1, min(rows, _MOST_BATCH_ROWS))


def bins_for_each(budget: int, tallies: int) -> int:
    """The bins that each of several tallies may have, when they take turns in one lane."""
    room = int(budget * _USABLE * _FOR_BINS) - tallies * _TALLY_BYTES
    return max(2, min(DEFAULT_BINS, room // (tallies * _TALLY_BIN_BYTES + _LANE_BIN_BYTES)))


def most_tallies(budget: int) -> int:
    """How many tallies can share a budget and still have a useful number of bins."""
    return int(budget * _USABLE * _FOR_BINS) // (_TALLY_BYTES + _LEAST_GROUP_BINS * _TALLY_BIN_BYTES)
