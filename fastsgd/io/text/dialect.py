"""How a text file is written, as far as the user says."""

import codecs
import numbers
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from fastsgd.core.errors import SettingError, option

# A shell makes these hard to type.
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}
MISSING = ("NA", "N/A", "n/a", "NaN", "nan", "null", "NULL", "Null", "?", "\\N", "#N/A", "<NA>")
# These could be categories, so they are always missing only where a number, a date or a truth value belongs.
NO_VALUE = frozenset({text.lower() for text in MISSING} | {"", "none", "nat", "-nan"})
LINE_OPTIONS = ("encoding", "skip_rows")
TEXT_OPTIONS = ("header", "delimiter", "decimal", "quote", *LINE_OPTIONS, "day_first")


@dataclass(frozen=True)
class Dialect:
    """The options for reading text. None means that the reader finds out."""

    header: bool | None = None
    delimiter: str | None = None
    decimal: str | None = None
    quote: str | None = None  # "" where quotes are ordinary text
    encoding: str | None = None
    skip_rows: int | None = None
    na_values: Iterable[str] | None = None
    day_first: bool | None = None  # whether 01/02/2024 is in February
    expected_names: tuple[str, ...] = ()  # that the caller will ask for: a hint for finding the header
    # Those of a model's training data, for values that a file leaves open.
    usual_decimal: str | None = None
    usual_day_first: bool | None = None
    # The topics already warned of, which all the files that are opened with this dialect share.
    warned: set[str] = field(default_factory=set, init=False, compare=False, repr=False)
    # The formats of tables that were surveyed in full, by their text up to the first row, for later shards.
    surveyed: dict[bytes, Any] = field(default_factory=dict, init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        for name in ("header", "day_first"):
            self._require(name, isinstance(getattr(self, name), bool), "true or false")
        if isinstance(self.delimiter, str):
            self._set("delimiter", _DELIMITER_NAMES.get(self.delimiter, self.delimiter))
        if self.quote is False or self.quote == "none":
            self._set("quote", "")
        self._require("delimiter", _is_mark(self.delimiter), 'one ASCII character such as ";", or "tab"')
        self._require("decimal", self.decimal in (".", ","), '"." or ","')
        is_quote = self.quote == "" or (_is_mark(self.quote) and str(self.quote) > " ")
        self._require("quote", is_quote, 'one ASCII character, or "none"')
        self._require("quote", self.quote != self.delimiter, "different from the delimiter")
        self._require("encoding", _is_encoding(self.encoding), 'a text encoding, such as "cp1251"')
        is_count = isinstance(self.skip_rows, numbers.Integral) and not isinstance(self.skip_rows, bool)
        self._require("skip_rows", is_count and (self.skip_rows or 0) >= 0, "a whole number, 0 or more")
        if self.na_values is not None:
            several = isinstance(self.na_values, Iterable) and not isinstance(
                self.na_values, str | bytes | dict
            )
            values = list(self.na_values) if several else [self.na_values]
            plain = all(isinstance(value, str | numbers.Real) for value in values)
            self._require("na_values", plain, "a list of texts or numbers")
            self._set("na_values", tuple(str(value).strip() for value in values))
        if self.encoding is not None:
            self._set("encoding", codecs.lookup(self.encoding).name.removesuffix("-sig"))
        self._set("expected_names", tuple(self.expected_names))

    def _set(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)

    def _require(self, name: str, holds: bool, what: str) -> None:
        if getattr(self, name) is not None and not holds:
            raise SettingError(f"{option(name, getattr(self, name))} must be {what}.")


def _is_mark(text: object) -> bool:
    return (
        isinstance(text, str)
        and len(text) == 1
        and text.isascii()
        and not (text.isalnum() or text in "\0\r\n")
    )


def _is_encoding(name: Any) -> bool:
    try:
        "a".encode(name)
    except (LookupError, TypeError, ValueError):
        return False
    return True
