"""The checks for columns that are not what they seem. `train` and `inspect` both run them, on a sample."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fastsgd.core.errors import option, quoted
from fastsgd.features.alphabet import UNSPACED_BLOCKS
from fastsgd.io.columns import as_mask, column_of, values_of
from fastsgd.io.csv.cells import NO_VALUE
from fastsgd.io.csv.numbers import CURRENCIES

_LEAST_ROWS = 50
_LEAST_CLASS_ROWS = 20
_LEVELS = 20  # With no more than these, a column loses little by being categories.
_NUMBER = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?"
_DIGITS = r"[+-]?\d[\d.,' ]*"
_LETTERS = r"[:alpha:]\x{80}-\x{10FFFF}"  # Unicode's own class takes milliseconds to compile.
# What parts two words: a space, or two characters of a script that has no spaces.
_GAP = " |[" + "".join(f"{chr(first)}-{chr(last)}" for first, last in UNSPACED_BLOCKS) + "]{2}"
_MONEY = rf"([{CURRENCIES}]|[A-Z]{{3}} )"
_UNIT = rf"( ?[{CURRENCIES}%]| [{_LETTERS}][{_LETTERS}/]{{0,5}}|[kmcd]?[gml]|ms|°[CF])"
_FORMS = {
    "numbers": _NUMBER,
    "amounts": rf"\(?[+-]?{_MONEY}? ?{_DIGITS}{_UNIT}?\)?",
    "vectors": rf"[\[({{]?\s*{_NUMBER}([\s,;|]+{_NUMBER})+[\s,;|.e+-]*[\])}}]?",
    "dates": r"(\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4})([T ]\d\d?:\d\d.*)?",
}
# Versions, IP addresses and telephone numbers.
_NOT_AMOUNTS = r"\.\d{1,2}\.|\.\d+\.\d{1,2}$|^\d{1,3}(\.\d{1,3}){3}$|\d \d{1,2}\b|\d{4} \d| \d{4}"


def _ending_in(*words: str) -> re.Pattern[str]:
    """Match the last word of a name, in snake or camel case."""
    capitals = "|".join(form for word in words for form in (word.title(), word.upper()))
    return re.compile(rf"((?i:(^|[\W_])({'|'.join(words)}))|[a-z]({capitals}))[\W_]?\d?$")


# A name that runs "id" together with another word is an id's too, unless it ends in an English word.
_WORDS = (
    r"paid|valid|acid|lipid|fluid|liquid|solid|humid|grid|hybrid|rapid|covid|roid|void|(\b|_|max|min)[abkm]id"
)
_ID_NAME = re.compile(_ending_in("id", "key", "uuid", "guid").pattern + rf"|(?i:^(?!.*({_WORDS})$).*id$)")
_ROW_NAME = _ending_in("index", "idx", "nr", "no", "number")
_CODE_NAME = _ending_in("code", "zip", "zipcode", "postcode", "sku", "mcc")
_TIME_NAME = _ending_in("time", "timestamp", "ts", "date", "at", "epoch", "ms", "seconds", "year", "day")


class Doubt(NamedTuple):
    kind: str
    column: str
    message: str
    refuses: bool = False  # whether training stops until an option settles it


@dataclass(frozen=True)
class ColumnSample:
    """Some of the `rows` of the data, in their order. `classes` has each one's class, or -1."""

    rows: int
    classes: NDArray[Any]
    leak_accuracy: float = 0.98  # the balanced accuracy with which one column gives the label away
    # Each column of numbers by name, with its place in `matrix`. Dates are among them, as seconds.
    numbers: Mapping[str, int] = field(default_factory=dict)
    matrix: NDArray[Any] = field(default_factory=lambda: np.empty((0, 0)))
    dates: Sequence[str] = ()
    categories: Mapping[str, NDArray[Any]] = field(default_factory=dict)  # codes, equal for equal values
    # Categories as they are written, with the classes of those rows, which may be other ones.
    strings: Mapping[str, tuple[pa.Array, NDArray[Any]]] = field(default_factory=dict)
    # Sparse rows: each entry's row and its code, and each code's index or name.
    entries: tuple[NDArray[Any], NDArray[Any], pa.Array] | None = None


def find_doubts(sample: ColumnSample) -> list[Doubt]:
    checks = _check_whole_numbers, _check_strings, _check_columns_for_leaks, _check_entries_for_leaks
    return [doubt for check in checks for doubt in check(sample)]


def _doubt(kind: str, name: str, finding: str) -> Doubt:
    return Doubt(kind, name, f"Column {quoted(name)} {finding}")


def _doubt_as_id(name: str, is_string: bool = False) -> Doubt:
    other = f", or learn from its parts with {option('text', [name])}" * is_string
    remedy = f"Leave it out with {option('ignore', [name])}{other}."
    return _doubt("id_like", name, f"looks like an id: nearly every row has its own value. {remedy}")


def _is_named_as_a_code(name: str) -> bool:
    return bool(_ID_NAME.search(name) or _CODE_NAME.search(name))


def _check_whole_numbers(sample: ColumnSample) -> Iterator[Doubt]:
    """Find ids and codes that are read as quantities. A few rows rule out most columns."""
    head = np.sort(sample.matrix[:_LEAST_ROWS], axis=0)
    with np.errstate(invalid="ignore"):
        whole = ~(head > np.floor(head)).any(axis=0)
    unlike_counts = ~(head[1:] == head[:-1]).any(axis=0) | (np.abs(head) > 2**30).any(axis=0)
    for name, at in sample.numbers.items():
        may_be_codes = (
            whole[at] and name not in sample.dates and (unlike_counts[at] or _is_named_as_a_code(name))
        )
        if may_be_codes and (doubt := _judge_numbers(name, sample.matrix[:, at], sample.rows)):
            yield doubt


def _judge_numbers(name: str, values: NDArray[Any], rows: int) -> Doubt | None:
    values = values[np.isfinite(values)].astype(np.float64)
    if len(values) < _LEAST_ROWS or (values != np.floor(values)).any():
        return None
    levels = np.unique(values)
    span, repeats = float(levels[-1]) - float(levels[0]) + 1, len(values) - len(levels)
    # Measurements are all different too. An id counts the rows, avoids repeats beyond chance, or is called one.
    if repeats <= len(values) // 1000 and not _TIME_NAME.search(name):
        rising = bool((values[1:] > values[:-1]).all()) and span < 100 * rows
        by_chance = len(values) ** 2 / (2 * span)
        if rising or by_chance > 10 + 10 * repeats or _ROW_NAME.search(name):
            return _doubt_as_id(name)
    are_hashes = _are_hashes(levels)
    if repeats <= len(values) // 50 and (are_hashes or _ID_NAME.search(name)):
        return _doubt_as_id(name)
    if len(levels) <= 2 or not (are_hashes or _is_named_as_a_code(name)):
        return None
    return _doubt(
        "codes",
        name,
        "looks like codes, but is read as a quantity. Give each code a weight of its own "
        f"with {option('categorical', [name])}, or keep it as it is with {option('numeric', [name])}.",
    )


def _are_hashes(levels: NDArray[np.float64]) -> bool:
    """Whether whole numbers are spread evenly over all of 32 bits, or over more than a float can count."""
    sizes = np.abs(levels)
    top = float(sizes.max())
    fills = 2**53 < top <= 2**64 or any(1 - 10 / len(levels) < top / 2**bits <= 1 for bits in (31, 32))
    return fills and len(levels) > _LEVELS and abs(float(sizes.mean()) / top - 0.5) < len(levels) ** -0.5


def _check_strings(sample: ColumnSample) -> Iterator[Doubt]:
    """Find ids, free text and numbers that are read as categories."""
    columns = {}
    for name, (texts, classes) in sample.strings.items():
        levels, which = _find_levels(texts)
        if len(levels) > _LEVELS and np.count_nonzero(which >= 0) >= _LEAST_ROWS:
            columns[name] = levels, which, classes
    if not columns:
        return
    # A pattern is compiled at every call, so one call tries the first levels of all columns.
    heads = pa.concat_arrays([levels[:_LEVELS] for levels, _, _ in columns.values()])
    fitting = _match(f"(?s)^({'|'.join(_FORMS.values())})$", heads).reshape(-1, _LEVELS).sum(axis=1)
    for (name, (levels, which, classes)), fits in zip(columns.items(), fitting, strict=True):
        known = which >= 0
        count = int(np.count_nonzero(known))
        mostly_different = 2 * len(levels) > count
        may_have_form = fits >= _LEVELS - 3 and not _is_named_as_a_code(name)
        if may_have_form and (form := _find_form(levels, which[known], classes[known])):
            # Values that repeat, such as versions, make good categories. Logs often carry their time as text.
            is_lost = mostly_different and form != "dates"
            yield _doubt_as_text(name, form, levels[0].as_py())._replace(refuses=is_lost)
        elif mostly_different and pc.sum(pc.count_substring_regex(levels, _GAP)).as_py() > 3 * len(levels):
            remedy = f"Learn from its words with {option('text', [name])}."
            yield _doubt("free_text", name, f"looks like free text. {remedy}")
        # A value that repeats in the data is met twice in a sample only as often as the sample is large.
        elif count - len(levels) <= 0.02 * count * min(1, len(which) / sample.rows):
            yield _doubt_as_id(name, is_string=True)


def _find_levels(texts: pa.Array) -> tuple[pa.Array, NDArray[Any]]:
    """Give the different values, and each row's place among them, or -1 where it is missing."""
    coded = pc.dictionary_encode(texts, "encode")
    levels = pc.ascii_trim_whitespace(coded.dictionary)
    present = pc.and_not_kleene(levels.is_valid(), pc.is_in(pc.ascii_lower(levels), NO_VALUE))
    kept = as_mask(present)
    return levels.filter(present), np.where(kept, np.cumsum(kept) - 1, -1)[values_of(coded.indices)]


def _match(pattern: str, texts: pa.Array) -> NDArray[np.bool_]:
    return as_mask(pc.match_substring_regex(texts, pattern))


def _find_form(levels: pa.Array, which: NDArray[Any], classes: NDArray[Any]) -> str | None:
    """Find what all the values are, but for a few words that stand for a missing one."""
    for form, pattern in _FORMS.items():
        fits = _match(f"(?s)^({pattern})$", levels)
        if np.count_nonzero(~fits) > 3 + len(levels) // 200:
            continue
        if form == "amounts" and _match(_NOT_AMOUNTS, levels).mean() > 0.1:
            continue
        if form == "vectors" and _match(r"^(\(.*\]|\[.*\))$", levels).any():  # intervals
            return None
        if form == "vectors" and not _match(r"^[\[({]|\.\d", levels).any():  # a list of ids
            return None
        if form != "numbers":
            return form
        if _match(r"^0\d", levels).any():
            return None
        if _match(r"\.\d*[1-9]", levels).mean() > 0.1:
            return form
        numbers = levels.filter(column_of(fits)).cast(pa.float64())
        ranks = np.full(len(levels), -1)
        ranks[fits] = np.argsort(np.argsort(values_of(numbers)))
        return form if _has_a_trend(ranks[which], classes) else None
    return None


def _has_a_trend(ranks: NDArray[Any], classes: NDArray[Any]) -> bool:
    """Whether the label follows the order of whole numbers, as it follows a quantity's and not that of codes.

    Each level counts once, since a common code may have any effect.
    """
    known = (ranks >= 0) & (classes >= 0)
    if not known.any():
        return False
    ranks, target = ranks[known], classes[known] == np.bincount(classes[known]).argmax()
    sizes = np.bincount(ranks)
    effects = np.bincount(ranks, target - target.mean())[sizes > 0] / np.sqrt(sizes[sizes > 0])
    if len(effects) <= _LEVELS or not effects.std() > 0:
        return False
    correlation = np.corrcoef(effects, np.arange(len(effects)))[0, 1]
    return bool(abs(correlation) > 0.15 and correlation**2 * (len(effects) - 2) > 25 * (1 - correlation**2))


def _doubt_as_text(name: str, form: str, example: str) -> Doubt:
    remedy = {
        "numbers": f"Read them as numbers with {option('numeric', [name])}",
        "amounts": "Convert them to plain numbers",
        "vectors": "Convert them to lists of numbers",
        "dates": "Convert them to dates or timestamps",
    }[form]
    return _doubt(
        "stored_as_text",
        name,
        f"holds {form} as text, such as {quoted(example, 30)}, which makes each value a category "
        f"of its own. {remedy}, or keep it as it is with {option('categorical', [name])}.",
    )


def _check_columns_for_leaks(sample: ColumnSample) -> Iterator[Doubt]:
    """Find the columns that alone predict the label. A few rows of the commonest classes rule out most."""
    picks = pick_by_class(sample.classes, 2000)
    if not len(picks):
        return
    classes = sample.classes[picks]
    commonest = np.argsort(-np.bincount(classes), kind="stable")[:8]
    few = pick_by_class(np.where(np.isin(classes, commonest), classes, -1), 256 // len(commonest))
    few = picks[np.random.default_rng(0).permutation(few)]
    suspects = []
    if sample.numbers:
        separating = _separates(sample.matrix[few], sample.classes[few], ordered=True)
        suspects += [
            (name, sample.matrix[:, at], True) for name, at in sample.numbers.items() if separating[at]
        ]
    for name, codes in sample.categories.items():
        if _separates(codes[few, None], sample.classes[few], ordered=False)[0]:
            suspects.append((name, codes, False))
    for name, values, ordered in suspects:
        if (accuracy := _predict_alone(values[picks], classes, ordered)) >= sample.leak_accuracy:
            remedy = f"Unless it is known before the label, leave it out with {option('ignore', [name])}."
            yield _doubt("leak", name, f"{_describe_leak(accuracy)} {remedy}")


def _describe_leak(accuracy: float) -> str:
    return f"gives the label away: alone, it has a balanced accuracy of {accuracy:.1%}."


def pick_by_class(classes: NDArray[Any], most: int) -> NDArray[np.intp]:
    """Pick rows of each class that has enough, sorted by class; none unless two classes have."""
    labelled = np.flatnonzero(classes >= 0)
    sizes = np.bincount(classes[labelled])
    groups = np.split(labelled[np.argsort(classes[labelled], kind="stable")], np.cumsum(sizes)[:-1])
    picks = [group[:: -(-len(group) // most)] for group in groups if len(group) >= _LEAST_CLASS_ROWS]
    return np.concatenate(picks) if len(picks) > 1 else labelled[:0]


def _separates(matrix: NDArray[Any], classes: NDArray[Any], ordered: bool) -> NDArray[np.bool_]:
    """For each column, whether rows with adjacent values seldom differ in class; with equal ones, if not `ordered`."""
    order = np.argsort(matrix.T, axis=1)
    differ, values = np.diff(classes[order]) != 0, np.take_along_axis(matrix.T, order, axis=1)
    adjacent = ordered | ~(values[:, 1:] > values[:, :-1])
    return np.asarray(5 * (differ & adjacent).sum(axis=1) < adjacent.sum(axis=1))


def _predict_alone(values: NDArray[Any], classes: NDArray[Any], ordered: bool) -> float:
    """Learn each value's class on every other row, and give the balanced accuracy of that on the rest."""
    sizes, learned, asked, answers = np.bincount(classes), classes[::2], values[1::2], classes[1::2]
    known, which = np.unique(values[::2], return_inverse=True)
    pairs, counts = np.unique(which * len(sizes) + learned, return_counts=True)
    owners, votes = np.divmod(pairs, len(sizes))
    ranked = np.lexsort((-counts / sizes[votes], owners))
    best = votes[ranked][np.searchsorted(owners[ranked], np.arange(len(known)))]
    at = np.searchsorted(known, asked).clip(max=len(known) - 1)
    found = (known[at] == asked) | (np.isnan(known[at]) & np.isnan(asked))
    if ordered:  # A number that was not seen takes the class of the nearest.
        below = np.maximum(at - 1, 0)
        with np.errstate(invalid="ignore", over="ignore"):
            guesses = best[np.where(found | (known[at] - asked <= asked - known[below]), at, below)]
    else:
        lone = learned[np.bincount(which)[which] == 1]
        guesses = np.where(found, best[at], np.bincount(lone, minlength=1).argmax())
    tried = np.bincount(answers)
    return float((np.bincount(answers, guesses == answers)[tried > 0] / tried[tried > 0]).mean())


def _check_entries_for_leaks(sample: ColumnSample) -> Iterator[Doubt]:
    """Find a sparse feature that is present in the rows of one of two classes, and in no others."""
    sizes = np.bincount(sample.classes[sample.classes >= 0])
    if sample.entries is None or len(sizes) != 2 or sizes.min() < _LEAST_CLASS_ROWS:
        return
    owners, codes, names = sample.entries
    if not (count := len(names)):
        return
    pairs = np.sort(owners * count + codes)  # `unique` would hash them, which takes ten times as long.
    owners, codes = np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], count)
    shares = [np.bincount(codes[sample.classes[owners] == at], minlength=count) / sizes[at] for at in (0, 1)]
    accuracy = (1 + np.abs(shares[0] - shares[1])) / 2
    if accuracy.max() >= sample.leak_accuracy:
        name = names[int(accuracy.argmax())].as_py()
        yield Doubt("leak", str(name), f"Feature {quoted(name)} {_describe_leak(accuracy.max())}")
