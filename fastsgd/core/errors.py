"""The errors and the warning that fastsgd raises, and the wording their messages share."""

import contextlib
import contextvars
import difflib
import importlib
import inspect
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType


class FastSGDError(Exception):
    """The base of every error that fastsgd raises."""


class DataError(FastSGDError, ValueError):
    """The data cannot be used as it is. The message says where, and what to do."""


class SettingError(FastSGDError, ValueError):
    """A setting is unknown, out of range, or contradicts another."""


class ModelFileError(FastSGDError):
    """A model or checkpoint file is missing, damaged, or from a newer release."""


class DivergenceError(FastSGDError):
    """Training blew up. The message names a step size to try."""


class StorageError(FastSGDError, OSError):
    """A file could not be written, or storage failed: no room, no permission, no connection."""


class MissingExtraError(FastSGDError, ImportError):
    """A feature needs an optional dependency that is not installed."""


class FastSGDWarning(UserWarning):
    """The call succeeded, but the result may not be what was wanted."""


_as_flags = False
_collected: contextvars.ContextVar[list[str] | None] = contextvars.ContextVar("warnings", default=None)


def spell_options_as_flags(enabled: bool) -> None:
    """Make `option` speak the command line's language, for the rest of the process."""
    global _as_flags
    _as_flags = enabled


def spells_flags() -> bool:
    return _as_flags


def option(name: str, value: object = ...) -> str:
    """An option as the caller would type it: `on_bad_row="skip"` in Python, `--on-bad-row skip` in a shell.

    A list stands for an option that takes several values. Without a value, gives the name alone.
    """
    if not _as_flags:
        return f"{name}=" if value is ... else f"{name}={value!r}".replace("'", '"')
    flag = "label-file" if name == "y" else name.replace("_", "-")
    if value is ... or value is True:
        return f"--{flag}"
    if value is False:
        return f"--no-{flag}"
    values = [str(item) for item in (value if isinstance(value, list) else [value])]
    plain = set("-_.,:=/")
    words = [v if v and all(c.isalnum() or c in plain for c in v) else repr(v) for v in values]
    return " ".join(f"--{flag} {word}" for word in words)


def quoted(value: object, limit: int = 60) -> str:
    """A user's value, fit for a message: text in double quotes, shortened, with control codes escaped."""
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if not isinstance(value, str):
        return str(value)
    shown = value if len(value) <= limit else value[:limit] + "..."
    return '"' + "".join(c if c.isprintable() else repr(c)[1:-1] for c in shown) + '"'


def listing(values: Iterable[object], most: int = 8) -> str:
    """The first few values, quoted and joined by commas."""
    items = list(values)
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(quoted(item) for item in items[:most]) + rest


def suggestion(name: str, choices: Iterable[str]) -> str:
    """A sentence that offers the choice nearest to `name`, or lists the choices."""
    folded = {choice.casefold(): choice for choice in choices}
    near = difflib.get_close_matches(name.casefold(), folded, n=1)
    return f"Did you mean {quoted(folded[near[0]])}?" if near else f"It has {listing(folded.values())}."


@contextlib.contextmanager
def collected_warnings() -> Iterator[list[str]]:
    """Gather this thread's warnings instead of issuing them, so that a worker can send them to its client."""
    messages: list[str] = []
    token = _collected.set(messages)
    try:
        yield messages
    finally:
        _collected.reset(token)


def warn(message: str) -> None:
    """Issue a `FastSGDWarning`, attributed to the first caller outside this package."""
    if (messages := _collected.get()) is not None:
        messages.append(message)
        return
    level, frame, package = 1, inspect.currentframe(), str(Path(__file__).parents[1])
    while frame is not None and frame.f_code.co_filename.startswith(package):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, FastSGDWarning, stacklevel=level)


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f'{purpose} needs the "{extra}" extra. In a clone of fastsgd, run: pip install ".[{extra}]"'
        ) from error
