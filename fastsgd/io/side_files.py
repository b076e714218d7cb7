"""The names of files and folders that lie beside data, and hold no rows of it."""

import re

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


def is_side_file(name: str, pattern: str = "") -> bool:
    """Whether to leave it out. A glob's `pattern` that spells out such a name asks for it."""
    return any(kind.fullmatch(name) and not kind.fullmatch(pattern) for kind in (_MARKER, _UNFINISHED))
