"""Numba's flags in one place, and a disk cache of compiled kernels that is never stale.

Numba's own cache watches only the file that defines a kernel, fails on a truncated entry or a read-only
install, and keeps one index a function, which two processes can race to write. The cache here keys each
entry on every source file that the kernel's module imports, and holds each entry in its own checked file.
"""

import contextlib
import functools
import gc
import hashlib
import logging
import os
import pickle
import re
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import numba
from numba.core import caching, serialize
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys

F = TypeVar("F", bound=Callable[..., Any])

# No fastmath: it would remove NaN checks, and let the order of a sum vary between signatures.
FLAGS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
# Without Numba's runtime there are no atomic reference counts, which threads would fight over.
BARE_FLAGS: dict[str, Any] = {**FLAGS, "_nrt": False}
INLINE_FLAGS: dict[str, Any] = {**BARE_FLAGS, "forceinline": True, "no_cpython_wrapper": True}

_COMPILING_THRESHOLD = 20_000  # new objects between two collections
_compiling = 0.0
_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(r"from (fastsgd[\w.]*) import (\([^)]*\)|.*)")  # An anchor would slow every import.


def kernel(function: F) -> F:
    """Compile a function that Python calls. It releases the GIL and is cached on disk."""
    return _cached(numba.njit(**FLAGS)(function))


def bare_kernel(function: F) -> F:
    """A `kernel` that allocates and returns no arrays, and so pays for no reference counting."""
    return _cached(numba.njit(**BARE_FLAGS)(function))


def inline(function: F) -> F:
    """Compile a helper that only kernels call. It may not allocate or return arrays."""
    return numba.njit(**INLINE_FLAGS)(function)


def compiling_seconds() -> float:
    """The time that this process has spent on compiling kernels, or on loading them from the cache."""
    return _compiling


@contextlib.contextmanager
def _collecting_seldom() -> Iterator[None]:
    """The compiler keeps so many objects that searching them for garbage would take a tenth of its time."""
    global _compiling
    with global_compiler_lock:
        started = time.perf_counter() - _compiling  # A kernel that compiles another counts once.
        usual = gc.get_threshold()[0]
        gc.set_threshold(max(usual, _COMPILING_THRESHOLD) if usual else 0)
        try:
            yield
        finally:
            gc.set_threshold(usual)
            _compiling = time.perf_counter() - started


def _cached(dispatcher: Any) -> Any:
    if not numba.config.DISABLE_JIT:
        dispatcher.compile = _collecting_seldom()(dispatcher.compile)
        # With no writable folder Numba raises RuntimeError; the kernel then compiles in each process.
        with contextlib.suppress(RuntimeError, OSError):
            dispatcher._cache = _Cache(dispatcher.py_func)
    return dispatcher


@functools.cache
def _read_module(name: str) -> tuple[str, tuple[str, ...]]:
    """A module's source, and the names in this package that it may import."""
    base = _ROOT.joinpath(*name.split("."))
    files = [path for path in (base.with_suffix(".py"), base / "__init__.py") if path.is_file()]
    if not files or name == "fastsgd":
        return "", ()
    source = files[0].read_text(encoding="utf-8")
    imported = []
    for module, names in _IMPORT.findall(source):
        imported += [module, *(f"{module}.{word}" for word in re.findall(r"\w+", names))]
    return source, tuple(imported)


def imported_modules(module: str) -> set[str]:
    """A module, and all that it imports from this package, directly or not."""
    seen, pending = set(), [module]
    while pending:
        if (name := pending.pop()) not in seen:
            seen.add(name)
            pending += _read_module(name)[1]
            if name != module and name.count(".") > 1:
                # A package's registry brings in the implementations of a base class that a kernel imports.
                pending.append(name.rpartition(".")[0])
    return seen


@functools.cache
def source_digest(module: str) -> str:
    text = "".join(_read_module(name)[0] for name in sorted(imported_modules(module)))
    return hashlib.sha256(text.encode()).hexdigest()[:16]


@functools.cache
def _announce() -> None:
    logging.getLogger("fastsgd").warning("fastsgd: compiling kernels for this machine; later runs reuse them")


class _CacheFiles:
    """One file for each compiled signature, with a checksum. A damaged file is a miss."""

    def __init__(self, folder: str, function: Callable[..., Any]) -> None:
        self._folder = Path(folder)
        self._stem = f"{function.__module__}.{function.__qualname__}".replace("<", "").replace(">", "")
        # Hashed on import: by the time of the first call, the files may no longer be the code that runs.
        self._prefix = f"{self._stem}-{source_digest(function.__module__)}"

    def _path(self, key: object) -> Path:
        identity = f"{key}{numba.__version__}{sys.version}{numba.config.BOUNDSCHECK}"
        return self._folder / f"{self._prefix}-{hashlib.sha256(identity.encode()).hexdigest()[:16]}.nbc"

    def load(self, key: object) -> Any:
        with contextlib.suppress(OSError):
            content = self._path(key).read_bytes()
            if hashlib.sha256(content[32:]).digest() == content[:32]:
                return pickle.loads(content[32:])
        _announce()
        return None

    def save(self, key: object, compiled: object) -> None:
        content = serialize.dumps(compiled)
        partial = self._folder / f"{self._prefix}-{uuid.uuid4().hex}.part"
        try:
            partial.write_bytes(hashlib.sha256(content).digest() + content)
            os.replace(partial, self._path(key))
        finally:
            partial.unlink(missing_ok=True)
        self.flush(keep=self._prefix)

    def flush(self, keep: str | None = None) -> None:
        for path in self._folder.glob(f"{self._stem}-*"):
            if keep is None or not path.name.startswith(keep):
                path.unlink(missing_ok=True)


class _Cache(caching.FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _CacheFiles(self.cache_path, function)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # Numba would first load its whole compiler and SciPy's BLAS. A compiled kernel needs only the runtime.
        rtsys.initialize(target_context)
        return self._load_overload(sig, target_context)

    def save_overload(self, sig: Any, data: Any) -> None:
        # A full or read-only disk costs the next process a compilation, and this one nothing.
        with contextlib.suppress(OSError):
            super().save_overload(sig, data)
