"""*Repeats*: rows of a run that the earlier model has learned from already, and that must not count again.

Only their number is estimated. The run's rows and the memory are then weighed so that each row counts about once.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastsgd.solve.fingerprints import Fingerprints, Keys
from fastsgd.solve.prior.copies import are_copies

_SURE = 4.0  # standard errors
_COMMON = 3  # other equal fingerprints, from which a quartet is so common that its coming again tells nothing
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
    """`keys` are of all the run's quartets, and `own` of some. Give too the known ones that did not come again."""
    sought = np.append(known.keys, own.keys)
    met = _meet(sought, keys)
    (equal, alike), has_twin = met[:, : len(known.keys)] > 0, met[0, len(known.keys) :] > 1
    would_differ = np.abs((known.keys & 1) - np.mean(sought & 1))

    repeats, has_come = [0.0, 0.0], np.zeros(len(known.keys), np.bool_)
    # The latest run's rows are the likeliest to come again, and chance among many older ones would hide that.
    for at, part in enumerate([known.is_latest, ~known.is_latest]):
        ordered = np.sort(known.keys[part])
        in_known = _count_among(known.keys, ordered)
        telling = part & (in_known - 1 < _COMMON)
        differing = int(np.count_nonzero(telling & alike & ~equal))
        if not are_copies(differing, would_differ[telling & alike].sum()):
            continue
        # The larger of the two sets shows how often chance brings an equal quartet.
        if rows >= len(ordered):
            excess = _find_excess(equal[telling], has_twin[_count_among(own.keys, ordered) < _COMMON], 1)
        else:
            excess = _find_excess(equal[telling], in_known[telling] > 1, rows / len(ordered))
        repeats[at] = excess * float(known.stands_for[part].sum())
        has_come |= part & equal & (excess > 0)
    earlier_rows = max(earlier_rows, float(known.stands_for.sum()))
    return Repeats.of(repeats[0], repeats[1], rows, earlier_rows), known.pick(~has_come)


def _meet(sought: Keys, keys: Iterable[Keys]) -> NDArray[np.int64]:
    """Count for each one sought the keys that equal it, and those that do whatever their labels."""
    relabelled = sought ^ 1
    table, places = np.unique(np.append(sought, relabelled), return_inverse=True)
    sieve, counts = np.zeros(_SIEVE, np.bool_), np.zeros(len(table), np.int64)
    sieve[table % _SIEVE] = True
    for some in keys:
        some = some[sieve[some % _SIEVE]]
        found = np.searchsorted(table[:-1], some)
        np.add.at(counts, found[table[found] == some], 1)
    return counts[places].reshape(2, -1).cumsum(axis=0)


def _count_among(keys: Keys, ordered: Keys) -> NDArray[np.int64]:
    return np.searchsorted(ordered, keys, "right") - np.searchsorted(ordered, keys)


def _find_excess(is_found: NDArray[np.bool_], has_twin: NDArray[np.bool_], ratio: float) -> float:
    """Give the share that was found for another reason than chance, or 0 if that is not sure.

    Chance finds one `ratio` times as often as it brings a twin.
    """
    if not (len(is_found) and len(has_twin)):
        return 0.0
    chance, twins = ratio * has_twin.mean(), (has_twin.sum() + 2) / (len(has_twin) + 4)
    error = np.sqrt(ratio * twins * (1 - twins) * (1 / len(is_found) + 2 * ratio / len(has_twin)))
    excess = is_found.mean() - chance
    return float(excess / (1 - chance)) if excess > _SURE * error else 0.0
