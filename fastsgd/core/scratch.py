"""Files that leave nothing behind: nameless temporary files, and outputs that appear whole or not at all."""

import contextlib
import errno
import glob
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from fastsgd.core.errors import FastSGDError, StorageError, option
from fastsgd.core.resources import PathLike

_PARTIAL = ".fastsgd-partial"
_FOLDER, _LOCK = "fastsgd-run-", ".lock"


def temp_folder(temp_dir: str | None) -> str:
    """Where no folder can be written to, name the usual one: only a run that needs it has reason to fail."""
    try:
        return temp_dir or tempfile.gettempdir()
    except FileNotFoundError:
        return "/tmp"


def free_bytes(temp_dir: str | None) -> int:
    folder = temp_folder(temp_dir)
    return shutil.disk_usage(folder).free if os.access(folder, os.W_OK) else 0


@contextlib.contextmanager
def writing(target: str, remedy: str = "") -> Iterator[None]:
    """Turn an `OSError` into a `StorageError` that names what was being written."""
    try:
        yield
    except FastSGDError:
        raise
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        reason = "the disk is full" if full else error.strerror or str(error)
        raise StorageError(f"Cannot write {target}: {reason}. {remedy}".rstrip()) from error


def writing_temporary(temp_dir: str | None) -> contextlib.AbstractContextManager[None]:
    """`writing`, for temporary files."""
    remedy = f"Make room there, or choose another folder with {option('temp_dir')}."
    return writing(f"temporary files in {temp_folder(temp_dir)}", remedy)


def nameless_file(temp_dir: str | None) -> IO[bytes]:
    """A temporary file with no name: the system frees it when it is closed or the process dies."""
    with writing_temporary(temp_dir):
        return tempfile.TemporaryFile(dir=temp_dir, prefix="fastsgd-")


def claim(descriptor: int) -> bool:
    """Lock a file for as long as it is open. False if a live process holds it, or if locks do not work."""
    import fcntl  # Windows lacks it, and `Scorer`, which runs there too, imports this module.

    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return False
    return True


def reclaim(temp_dir: str | None) -> None:
    """Remove the folders of killed runs. A live run holds its folder's lock, so it is never disturbed."""
    for lock in Path(temp_folder(temp_dir)).glob(f"{_FOLDER}*/{_LOCK}"):
        with contextlib.suppress(OSError), lock.open("rb+") as file:
            if not lock.parent.is_symlink() and claim(file.fileno()):
                shutil.rmtree(lock.parent)


@contextlib.contextmanager
def scratch_folder(temp_dir: str | None) -> Iterator[Path]:
    """A temporary folder, for files that need names. If the process is killed, the next run removes it."""
    reclaim(temp_dir)
    with writing_temporary(temp_dir):
        folder = Path(tempfile.mkdtemp(prefix=_FOLDER, dir=temp_dir))
    with contextlib.ExitStack() as stack:
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        with writing_temporary(temp_dir):
            # The lock gets its name only once it is held, so no other run can find it free.
            claim(stack.enter_context((folder / "new").open("xb")).fileno())
            (folder / "new").rename(folder / _LOCK)
        yield folder


def _open_partial(path: Path) -> tuple[Path, IO[bytes]]:
    """A new locked file beside `path`. Those of killed runs, whose locks died with them, are removed."""
    if path.is_dir():
        raise IsADirectoryError(errno.EISDIR, "it is a folder")
    if path.exists() and not path.is_file():
        raise OSError(errno.EINVAL, "it is not a regular file")
    if not path.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, f"there is no folder {path.parent}")
    for stale in path.parent.glob(f".{glob.escape(path.name)}.*{_PARTIAL}"):
        with contextlib.suppress(OSError), stale.open("rb") as file:
            if claim(file.fileno()):
                stale.unlink()
    while True:
        partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{_PARTIAL}")
        output = partial.open("xb+")
        claim(output.fileno())
        if partial.exists():  # Another run may have swept it away just before it was locked.
            return partial, output
        output.close()


def check_writable(path: PathLike) -> None:
    """Raise now the error that `atomic_output` would raise after a long run."""
    with writing(os.fspath(path), "Choose another path."):
        partial, output = _open_partial(Path(os.path.realpath(path)))
        output.close()
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def atomic_output(path: PathLike) -> Iterator[IO[bytes]]:
    """A binary file that replaces `path`, synced to disk, only if the block ends without an error."""
    target = Path(os.path.realpath(path))
    with writing(os.fspath(path), "Any earlier file of that name is unchanged."):
        partial, output = _open_partial(target)
        try:
            with contextlib.suppress(OSError):  # A private file stays private.
                shutil.copymode(target, partial)
            yield output
            output.flush()
            os.fsync(output.fileno())
            os.replace(partial, target)
            _sync_folder(target.parent)
        finally:
            with contextlib.suppress(OSError):
                output.close()
            partial.unlink(missing_ok=True)


def _sync_folder(folder: Path) -> None:
    # Some file systems cannot sync a folder; the file's own bytes are safe either way.
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
