"""What finding files asks of a file system."""

import os
from collections.abc import Callable, Iterable
from typing import TypeVar

from fastsgd.io.files import File

T = TypeVar("T")


class Folders:
    """The local file system; a subclass is another. A folder's path ends in a slash, or is empty."""

    local = True

    def children(self, folder: str) -> dict[str, bool]:
        """The names in a folder, each with whether it is a folder."""
        return {name: os.path.isdir(folder + name) for name in os.listdir(folder or ".")}

    def known_children(self, folder: str) -> Iterable[str] | None:
        """The names in a folder, if having them costs no request."""
        return os.listdir(folder)

    def has_folder(self, folder: str, name: str) -> bool:
        """False also if that cannot be told."""
        return os.path.isdir(folder + name)

    def resolve(self, folder: str) -> str:
        """The folder's one true path."""
        return os.path.join(os.path.realpath(folder), "")

    def file(self, path: str) -> File:
        return File.local(path)

    def each(self, action: Callable[[T], object], items: Iterable[T]) -> None:
        """Do something that waits for the file system, for every item."""
        for item in items:
            action(item)
