"""*Repeats*: rows of a run that the earlier model has learned from already, and that must not count again.

Only their number is estimated. The run's rows and the memory are then weighed so that each row counts about once.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastsgd.solve.fingerprints import CLASS_BITS, Fingerprints, Keys
from fastsgd.solve.prior.copies import are_copies

_SURE = 4.0  # standard errors
_COMMON = 3  # other equal fingerprints, from which a row is so common that its coming again tells nothing
_STEEP = 8  # Only rows that include nearly all the earlier ones take the place of those.
_SIEVE = 1 << 20


class Repeats(NamedTuple):
    share: float = 0.0  # of this run's rows
    worth: float = 1.0  # of each of them
    remembered: float = 1.0  # the share of the memory that still counts

    @classmethod
    def of(cls, latest: float, older: float, rows: int, earlier_rows: float) -> "Repeats":
        """From the repeats of the latest run's rows and of older ones. The total is the number of distinct rows.

        In a window of a week, each row will have come seven times, and is worth a seventh. Rows that come back
        later, or together with all the earlier ones, take the place of their share of the memory instead.
        """
        latest, repeats = min(latest, rows), min(latest + older, rows)
        earlier_rows = max(earlier_rows, repeats)
        spared = latest * (1 - (latest / earlier_rows) ** _STEEP)
        return cls(repeats / rows, 1 - spared / rows, 1 - (repeats - spared) / earlier_rows)


def find_repeats(
    known: Fingerprints, own: Fingerprints, keys: Iterable[Keys], rows: int, earlier_rows: float
) -> tuple[Repeats, Fingerprints]:
    """`keys` are those of all the run's rows, and `own` of some. Give too the known ones that have not come again."""
    sought = np.append(known.keys, own.keys)
    met = _meet(sought, keys)
    (equal, alike), has_twin = met[:, : len(known.keys)] > 0, met[0, len(known.keys) :] > 1
    classes = (sought % (1 << CLASS_BITS)).astype(np.int64)
    would_differ = 1 - np.bincount(classes)[classes[: len(known.keys)]] / len(classes)

    repeats, has_come = [0.0, 0.0], np.zeros(len(known.keys), np.bool_)
    # The latest run's rows are the likeliest to come again, and chance among many older ones would hide that.
    for at, part in enumerate([known.is_latest, ~known.is_latest]):
        ordered, stands_for = np.sort(known.keys[part]), known.stands_for[part]
        in_known, in_own = (_count_among(each, ordered) for each in (known.keys, own.keys))
        telling, own_telling = part & (in_known - 1 < _COMMON), in_own < _COMMON
        if not are_copies(
            int(np.count_nonzero(telling & alike & ~equal)), would_differ[telling & alike].sum()
        ):
            continue
        # The smaller set is sought in the larger, whose own rows show how often chance brings an equal one.
        if rows >= len(ordered):
            repeats[at] = _find_excess(equal[telling], has_twin[own_telling]) * float(stands_for.sum())
        else:
            excess = _find_excess(in_own[own_telling] > 0, in_known[telling] > 1)
            repeats[at] = excess * rows * float(stands_for.mean())
        has_come |= part & equal & (repeats[at] > 0)
    earlier_rows = max(earlier_rows, float(known.stands_for.sum()))
    return Repeats.of(repeats[0], repeats[1], rows, earlier_rows), known.pick(~has_come)


def _meet(sought: Keys, keys: Iterable[Keys]) -> NDArray[np.int64]:
    """Count for each one sought the keys that equal it, and those that do but for their class."""
    ordered, sieve, met = np.sort(sought), np.zeros(_SIEVE, np.bool_), np.zeros((2, len(sought)), np.int64)
    tables = {np.uint64(0): ordered, CLASS_BITS: ordered >> CLASS_BITS}
    sieve[tables[CLASS_BITS] % _SIEVE] = True
    for some in keys:
        some = some[sieve[(some >> CLASS_BITS) % _SIEVE]]
        for counts, (bits, table) in zip(met, tables.items(), strict=True):
            places = np.searchsorted(table[:-1], some >> bits)
            np.add.at(counts, places[table[places] == some >> bits], 1)
    return np.take_along_axis(
        met, np.array([np.searchsorted(tables[bits], sought >> bits) for bits in tables]), 1
    )


def _count_among(keys: Keys, ordered: Keys) -> NDArray[np.int64]:
    return np.searchsorted(ordered, keys, "right") - np.searchsorted(ordered, keys)


def _find_excess(is_found: NDArray[np.bool_], by_chance: NDArray[np.bool_]) -> float:
    """Give the share of rows that were found for another reason than chance, or 0 if that is not sure."""
    if not (len(is_found) and len(by_chance)):
        return 0.0
    excess, chance = is_found.mean() - by_chance.mean(), (by_chance.sum() + 2) / (len(by_chance) + 4)
    error = np.sqrt(chance * (1 - chance) * (1 / len(is_found) + 2 / len(by_chance)))
    return float(excess / (1 - by_chance.mean())) if excess > _SURE * error else 0.0
