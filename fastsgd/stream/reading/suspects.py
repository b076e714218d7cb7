"""Columns that are not what they seem, judged on a sample. `train` and `inspect` give the same verdicts."""

import re
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fastsgd.core.errors import option, quoted
from fastsgd.io.columns import as_mask, column_of, values_of
from fastsgd.io.csv.cells import NO_VALUE
from fastsgd.io.csv.numbers import CURRENCIES

LEAST_ROWS = 50
_LEVELS = 20  # With no more than these, a column loses little by being categories.
_NUMBER = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?"
_DIGITS = r"[+-]?\d[\d.,' ]*"
_MONEY = rf"([{CURRENCIES}]|[A-Z]{{3}} )"
_FORMS = {
    "numbers": _NUMBER,
    "amounts": rf"\(?[+-]?{_MONEY}? ?{_DIGITS}( ?[{CURRENCIES}%]| [\pL°][\pL/²³]{{0,5}}|[kmcd]?[gml]|ms|°[CF])?\)?",
    "vectors": rf"[\[({{]?\s*{_NUMBER}([\s,;|]+{_NUMBER})+[\s,;|.e+-]*[\])}}]?",
    "dates": r"(\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4})([T ]\d\d?:\d\d.*)?",
}
# Versions, IP addresses and telephone numbers.
_NOT_AMOUNTS = r"\.\d{1,2}\.|\.\d+\.\d{1,2}$|^\d{1,3}(\.\d{1,3}){3}$|\d \d{1,2}\b|\d{4} \d| \d{4}"


def _ending_in(*words: str) -> re.Pattern[str]:
    """The last word of a name, in snake or camel case."""
    capitals = "|".join(form for word in words for form in (word.title(), word.upper()))
    return re.compile(rf"((?i:(^|[\W_])({'|'.join(words)}))|[a-z]({capitals}))[\W_]?\d?$")


_ID_NAME = re.compile(
    _ending_in("id", "key", "uuid", "guid").pattern
    + r"|(?i:^(user|item|movie|product|customer|store|account|session|campaign|order)id$)"
)
_ROW_NAME = _ending_in("index", "idx", "nr", "no", "number")
_CODE_NAME = _ending_in("code", "zip", "zipcode", "postcode", "sku", "mcc")
_TIME_NAME = _ending_in("time", "timestamp", "ts", "date", "at", "epoch", "ms", "seconds", "year", "day")


class Doubt(NamedTuple):
    kind: str
    column: str
    message: str


def _id_like(name: str) -> Doubt:
    message = f"Column {quoted(name)} looks like an id: nearly every row has its own value. "
    return Doubt("id_like", name, message + f"Leave it out with {option('ignore', [name])}.")


def is_named_as_a_code(name: str) -> bool:
    return bool(_ID_NAME.search(name) or _CODE_NAME.search(name))


def doubt_numbers(name: str, values: NDArray[Any], rows: int) -> Doubt | None:
    """`values` are in the order of their rows, of which the data has `rows`."""
    values = values[np.isfinite(values)]
    if len(values) < LEAST_ROWS or (values != np.floor(values)).any():
        return None
    levels = np.unique(values)
    span, repeats = float(levels[-1]) - float(levels[0]) + 1, len(values) - len(levels)
    # Measurements are all different too. An id counts the rows, avoids repeats beyond chance, or is called one.
    if repeats <= len(values) // 1000 and not _TIME_NAME.search(name):
        rising = bool((values[1:] > values[:-1]).all()) and span < 100 * rows
        by_chance = len(values) ** 2 / (2 * span)
        if rising or by_chance > 10 + 10 * repeats or _ID_NAME.search(name) or _ROW_NAME.search(name):
            return _id_like(name)
    if not is_named_as_a_code(name) or len(levels) <= 2:
        return None
    if repeats <= len(values) // 50 and _ID_NAME.search(name):
        return _id_like(name)
    return Doubt(
        "codes",
        name,
        f"Column {quoted(name)} looks like codes, but is read as a quantity. Give each code a weight of its own "
        f"with {option('categorical', [name])}, or keep it as it is with {option('numeric', [name])}.",
    )


def doubt_strings(name: str, texts: pa.Array, classes: NDArray[Any], rows: int) -> Doubt | None:
    """Of a column of categories, given the code of each value's label, or -1."""
    texts = pc.ascii_trim_whitespace(texts)
    present = as_mask(pc.and_not_kleene(texts.is_valid(), pc.is_in(pc.utf8_lower(texts), NO_VALUE)))
    if (count := int(present.sum())) < LEAST_ROWS:
        return None
    coded = texts.filter(column_of(present)).dictionary_encode()
    levels, which = coded.dictionary, values_of(coded.indices)
    if len(levels) <= _LEVELS:
        return None
    if not is_named_as_a_code(name) and (form := _form(levels, which, classes[present])):
        return _stored_as_text(name, form, levels[0].as_py())
    if 2 * len(levels) > count and pc.sum(pc.count_substring(levels, " ")).as_py() > 3 * len(levels):
        message = f"looks like free text. Learn from its words with {option('text', [name])}."
        return Doubt("free_text", name, f"Column {quoted(name)} {message}")
    # A value that repeats in the data is met twice in a sample only as often as the sample is large.
    return _id_like(name) if count - len(levels) <= 0.02 * count * min(1, len(texts) / rows) else None


def _form(levels: pa.Array, which: NDArray[Any], classes: NDArray[Any]) -> str | None:
    """What all the values are, but for a few words that stand for a missing one."""

    def matching(pattern: str, texts: pa.Array = levels) -> NDArray[np.bool_]:
        return as_mask(pc.match_substring_regex(texts, pattern))

    # A pattern is compiled at every call, and all of Unicode's letters take milliseconds.
    letters = "[:alpha:]" if pc.all(pc.string_is_ascii(levels)).as_py() else r"\pL"
    for form, general in _FORMS.items():
        pattern = general.replace(r"\pL", letters)
        if matching(f"(?s)^({pattern})$", levels[:_LEVELS]).sum() < _LEVELS - 3:
            continue
        fits = matching(f"(?s)^({pattern})$")
        if np.count_nonzero(~fits) > 3 + len(levels) // 200:
            continue
        if form == "amounts" and matching(_NOT_AMOUNTS).mean() > 0.1:
            continue
        if form == "vectors" and matching(r"^(\(.*\]|\[.*\))$").any():  # intervals
            return None
        if form == "vectors" and not matching(r"^[\[({]|\.\d").any():  # a list of ids
            return None
        if form != "numbers":
            return form
        if matching(r"^0\d").any():
            return None
        if matching(r"\.\d*[1-9]").mean() > 0.1:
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


def _stored_as_text(name: str, form: str, example: str) -> Doubt:
    remedy = {
        "numbers": f"Read them as numbers with {option('numeric', [name])}",
        "amounts": "Convert them to plain numbers",
        "vectors": "Convert them to lists of numbers",
        "dates": "Convert them to dates or timestamps",
    }[form]
    return Doubt(
        "stored_as_text",
        name,
        f"Column {quoted(name)} holds {form} as text, such as {quoted(example, 30)}, so each value is a category "
        f"of its own. {remedy}, or keep it as it is with {option('categorical', [name])}.",
    )
