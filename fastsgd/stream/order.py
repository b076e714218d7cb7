"""The order of rows in an epoch, worked out from a seed with no index of all rows.

The rows are cut into about a thousand equal *stretches*, and each stretch into as many *runs* as there are
*cycles*. A cycle takes one run from every stretch, so it is a fair sample even of data sorted by label. The
same rule is used twice: to choose the blocks that fill a buffer, and within a buffer to choose windows that
fit the processor's cache. Only the rows of one window are shuffled among themselves.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.jit import bare_kernel, inline

STRETCHES = 1024
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_u = np.uint64

Ranges = tuple[NDArray[np.int64], NDArray[np.int64]]  # starts and lengths


def derive(*numbers: int) -> int:
    """A seed that depends on each of these."""
    return int(np.random.SeedSequence(list(numbers)).generate_state(1, np.uint64)[0] >> _u(1))


@inline
def mix(value: np.uint64) -> np.uint64:
    """SplitMix64's output function: every bit of the result depends on every bit of the value."""
    value = (value ^ (value >> _u(30))) * _u(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> _u(27))) * _u(0x94D049BB133111EB)
    return value ^ (value >> _u(31))


class Strata(NamedTuple):
    """An order of `rows` rows: the runs of each cycle, one cycle after another."""

    run: int  # rows a run
    stride: int  # how many runs a stretch moves on from one cycle to the next
    phases: NDArray[np.int64]  # each stretch's run in the first cycle
    # The rows after the last whole stretch form a short one, cut evenly: these are its runs, by cycle.
    tail_starts: NDArray[np.int64]
    offsets: NDArray[np.int64]  # where each cycle begins in the order, and where the last ends
    seed: int

    @classmethod
    def of(cls, rows: int, cycle_rows: int, seed: int, stretches: int = STRETCHES) -> "Strata":
        cycles = max(1, -(-rows // cycle_rows))
        run = max(1, rows // (cycles * stretches))
        whole = rows // (run * cycles)
        # A stride near the golden section visits any part of a stretch at an even pace.
        stride = round(cycles * 0.382) or 1
        while math.gcd(stride, cycles) != 1:
            stride += 1
        phases = np.random.default_rng(seed).integers(cycles, size=whole + 1)
        tail = rows - whole * run * cycles
        piece = (phases[-1] + stride * np.arange(cycles)) % cycles
        starts, stops = piece * tail // cycles, (piece + 1) * tail // cycles
        offsets = np.concatenate([[0], np.cumsum(whole * run + stops - starts)])
        return cls(run, stride, phases[:-1], rows - tail + starts, offsets, seed)

    def cycles(self, start: int, stop: int) -> range:
        """The cycles that hold positions `start` to `stop` of the order."""
        first = int(np.searchsorted(self.offsets, start, "right")) - 1
        return range(first, int(np.searchsorted(self.offsets, stop, "left")))

    def ranges(self, start: int, stop: int) -> Ranges:
        """The rows at positions `start` to `stop`, as ranges in file order."""
        count, found = len(self.tail_starts), []
        for cycle in self.cycles(start, stop):
            runs = np.arange(len(self.phases)) * count + (self.phases + self.stride * cycle) % count
            starts = np.append(runs * self.run, self.tail_starts[cycle])
            edges = np.append(
                self.offsets[cycle] + np.arange(len(starts)) * self.run, self.offsets[cycle + 1]
            )
            cut = np.clip(edges, start, stop)
            found.append(np.stack([starts + cut[:-1] - edges[:-1], np.diff(cut)]))
        starts, lengths = np.concatenate(found, axis=1)
        keep = np.flatnonzero(lengths)
        keep = keep[np.argsort(starts[keep])]
        return _join(starts[keep], lengths[keep])

    def shuffled(self, start: int, stop: int) -> NDArray[np.uint32]:
        """The rows at positions `start` to `stop`, after each cycle is shuffled."""
        cycles = self.cycles(start, stop)
        base = int(self.offsets[cycles.start])
        order = np.empty(int(self.offsets[cycles.stop]) - base, np.uint32)
        _shuffle_cycles(self, cycles.start, cycles.stop, order)
        return order[start - base : stop - base]


class Runs(NamedTuple):
    """An order that keeps `length` adjacent rows together. The few rows left over come last."""

    strata: Strata  # of the runs
    length: int

    @classmethod
    def of(cls, rows: int, length: int, batch: int, seed: int) -> "Runs":
        """A batch has one run from each of as many stretches."""
        return cls(Strata.of(rows // length, batch // length, seed, batch // length), length)

    def shuffled(self, start: int, stop: int) -> NDArray[np.uint32]:
        whole, first, last = int(self.strata.offsets[-1]), start // self.length, -(-stop // self.length)
        runs = np.arange(first, last, dtype=np.uint32)
        if first < whole:
            runs[: whole - first] = self.strata.shuffled(first, min(last, whole))
        order = np.empty((len(runs), self.length), np.uint32)
        _spell_out(runs, order)
        return order.reshape(-1)[start - first * self.length :][: stop - start]


@bare_kernel
def _spell_out(runs: NDArray[np.uint32], order: NDArray[np.uint32]) -> None:
    for at in range(len(runs)):
        for row in range(order.shape[1]):
            order[at, row] = runs[at] * order.shape[1] + row


def _join(starts: NDArray[np.int64], lengths: NDArray[np.int64]) -> Ranges:
    """Make one range of those that touch."""
    heads = np.flatnonzero(np.append(True, starts[1:] != (starts + lengths)[:-1]))
    return starts[heads], np.add.reduceat(lengths, heads)


@bare_kernel
def _shuffle_cycles(strata: Strata, first: int, last: int, order: NDArray[np.uint32]) -> None:
    count, whole = len(strata.tail_starts), len(strata.phases)
    for cycle in range(first, last):
        base = _u(strata.offsets[cycle] - strata.offsets[first])
        tail = strata.offsets[cycle + 1] - strata.offsets[cycle] - whole * strata.run
        shift = strata.stride * cycle % count
        state, placed = mix(_u(strata.seed) + _u(cycle) * _GOLDEN), _u(0)
        for stretch in range(whole + 1):
            start, length = strata.tail_starts[cycle], tail
            if stretch < whole:
                run = strata.phases[stretch] + shift
                start = (stretch * count + (run - count if run >= count else run)) * strata.run
                length = strata.run
            # Fisher and Yates' shuffle, inside out: each new row swaps with a random one of those placed.
            for row in range(start, start + length):
                state += _GOLDEN
                other = base + ((mix(state) >> _u(32)) * (placed + _u(1)) >> _u(32))
                order[base + placed] = order[other]
                order[other] = row
                placed += _u(1)
