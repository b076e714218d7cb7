"""What finding files asks of a file system, and which names in a folder are not data."""

import os
import re
from collections.abc import Callable, Iterable
from typing import TypeVar

from fastsgd.io.files import File

T = TypeVar("T")
_FLAGS = re.VERBOSE | re.IGNORECASE | re.DOTALL
# What Spark, Hive, Delta and Hugging Face write beside data. Anything else is read, or refused by name.
_MARKER = re.compile(
    r"""\..* | .*\.(crc|lock|md5|sha1|sha256) | .*_\$folder\$
    | __MACOSX | __pycache__ | Thumbs\.db | desktop\.ini
    | _SUCCESS | _(common_|spark_)?metadata | _temporary | _(started|committed)_.*
    | (dataset_info|dataset_infos|dataset_dict|state)\.json | (README|LICEN[CS]E|NOTICE)(\.(md|txt|rst))?""",
    _FLAGS,
)
# What a writer or a download has not finished. As in Spark, `_key=value` is a partition like any other.
# Dask's finished files are `0.part`, and a browser's unfinished ones `name.csv.part`.
_UNFINISHED = re.compile(
    r"""_[^=]* | _tmp\..* | .*\.(tmp|_COPYING_|inprogress|incomplete|partial|crdownload|filepart)
    | .*\.(parquet|arrow|feather|npy|csv|tsv|txt|gz|bz2|zst|xz|zip)(\.part|\#\d+)""",
    _FLAGS,
)
# A folder's value is data, whatever it looks like: `file=Cargo.lock`.
_PARTITION = re.compile(r"(?!\.|_tmp\.)[^=]+=")


def is_side_file(name: str, pattern: str = "", is_folder: bool = False) -> bool:
    """Whether to leave it out. A glob's `pattern` that spells out such a name asks for it."""
    if is_folder and _PARTITION.match(name):
        return False
    return any(kind.fullmatch(name) and not kind.fullmatch(pattern) for kind in (_MARKER, _UNFINISHED))


class Folders:
    """The local file system; a subclass is another. A folder's path ends in a slash, or is empty."""

    local = True

    def children(self, folder: str) -> dict[str, bool]:
        """The names in a folder, each with whether it is a folder."""
        return {name: os.path.isdir(folder + name) for name in os.listdir(folder or ".")}

    def is_listed(self, folder: str) -> bool:
        """Whether having its children costs no request."""
        return True

    def has_folder(self, folder: str, name: str) -> bool:
        """False also if that cannot be told."""
        return os.path.isdir(folder + name)

    def resolve(self, folder: str) -> str:
        """The folder's one true path."""
        return os.path.join(os.path.realpath(folder), "")

    def file(self, path: str) -> File:
        return File.local(path)

    def for_each(self, action: Callable[[T], object], items: Iterable[T]) -> None:
        """Do something that waits for the file system, for every item."""
        for item in items:
            action(item)
