"""Telling what a file is from its first bytes."""

import re

HEAD_BYTES = 65_536

_SIGNATURES = {
    "parquet": rb"PAR[1E]",
    "arrow": rb"ARROW1|\xff\xff\xff\xff",
    "npy": rb"\x93NUMPY",
}
_EXPORT = "Export the data as Parquet."
# What fastsgd does not read: its signature, what it is, and what to do.
_FOREIGN = (
    (rb"PK\x03\x04.{26}\w+\.json", "a model file, or another zip archive", "Give a data file here."),
    (rb"PK\x03\x04.{26}\w+\.npy", "a zip of NumPy arrays (.npz)", "Unzip it, and give a .npy file."),
    (rb"PK\x03\x04.*(xl/|Content_Types|opendocument)|\xd0\xcf\x11\xe0", "a spreadsheet", _EXPORT),
    (rb"PK(\x03\x04|\x05\x06)", "a zip archive", "Unzip it first, or give a zip file of one text file."),
    (rb"\x80[\x02-\x05]", "a Python pickle, which is not safe to load", _EXPORT),
    (rb"7z\xbc\xaf", "a 7-Zip archive", "Unpack it first."),
    (
        rb"\x1f\x8b|BZh[1-9]1AY|\x28\xb5\x2f\xfd|\xfd7zXZ|\x04\x22\x4d\x18",
        "compressed twice",
        "Decompress it once.",
    ),
    (rb".{257}ustar", "a tar archive", "Unpack it first."),
    (rb"\x89HDF", "an HDF5 file", _EXPORT),
    (rb"SQLite format 3\x00|.{8}DUCK", "a database", _EXPORT),
    (rb"ORC[\x00-\x1f]|Obj\x01|FEA1\x00", "an ORC, Avro or Feather 1 file", _EXPORT),
)
_FOREIGN_TEXT = (
    (rb"version https://git-lfs", "a Git LFS pointer, not the data", "Fetch the data with git lfs pull."),
    (rb"\s*<(!doctype|html|\?xml)", "an HTML or XML page", "If it was downloaded, check the address."),
    (
        rb'\s*(\[\s*\{\s*|\{[ \t]*[\r\n]\s*)"[^"\n]*"\s*:',
        "one JSON document, not JSON Lines",
        "Write each row as an object on a line of its own, as jq -c '.[]' does for an array.",
    ),
    (rb"(\s*%[^\n]*\n)*\s*@relation\s", "an ARFF file", "Export the data as Parquet or CSV."),
)
_CONTROL = re.compile(rb"[\x00\x02-\x08\x0e-\x19\x1c-\x1d]")
_JSON_START = re.compile(rb'\{\s*("[^"]*"\s*:|\})')
_FASTTEXT_LABEL = re.compile(rb"(^|\s)__label__[^\s,;|]*,?(\s|$)")
_LIBSVM_LINE = re.compile(
    rb"([+-]?[\d.]+([eE][+-]?\d+)?((,\d+)*|:[-+.\deE]+(?=\s))|\d+:[^\s,;:]*)(\s+(-?\d+|qid):[^\s,;:]*)*"
)
_VW_START = re.compile(
    rb"([+-]?[\d.]+([eE][+-]?\d+)?\s+){1,3}('[^\s|]*\s+|[^\s|]*)\|"  # a label, and perhaps a weight, a base and a tag
    rb"|[^\t|]+\t([+-]?[\d.]+ +){1,3}('[^\s|]* *)?\|\S*\s+\S"  # the same after an id and a tab
    rb"|([^\s|,;]+ +([\d.]+ +)?)?('[^\s|]* *)?\|[^|]*\s"  # a named label, or none
    rb"|[^\s|,;]+\|[A-Za-z]\w*\s+[^\s|]+:[-+.\deE]+(\s|$)"  # a tag alone
)


def is_text(head: bytes) -> bool:
    text = head[:4096]
    if text.startswith(b"PK\x03\x04"):  # A zip archive may store text as it is.
        return False
    return len(_CONTROL.findall(text)) <= (len(text) + 25) // 50


def binary_format(head: bytes) -> str | None:
    """The format whose signature the file starts with. Text may start with the same letters."""
    found = next((name for name, pattern in _SIGNATURES.items() if re.match(pattern, head)), None)
    if head.startswith(b"PAR1\x15"):  # A page header follows; the pages themselves may be all text.
        return found
    return None if head[:1].isalpha() and len(head) > 8 and is_text(head) else found


def foreign(head: bytes) -> tuple[str, str] | None:
    """What a file that fastsgd does not read is, and what to do about it."""
    if is_text(head):
        known = (row for row in _FOREIGN_TEXT if re.match(row[0], head, re.IGNORECASE))
        return next((row[1:] for row in known), None)
    return next((row[1:] for row in _FOREIGN if re.match(row[0], head, re.DOTALL)), None)


def is_bare_libsvm(name: str, head: bytes) -> bool:
    """Whether it is a libsvm file whose first rows have only labels, which the name alone can tell."""
    named = re.search(r"\.(libsvm|svm|svmlight)(\.\w+)?$", name, re.IGNORECASE)
    return bool(named) and all(_LIBSVM_LINE.fullmatch(word) for word in head.split()[:200])


def text_format(head: bytes, skip: int = 0) -> str:
    """The format of most of the first lines, or else CSV."""
    lines = [line.strip() for line in head.splitlines()[skip:]]
    lines = [line for line in lines if line and not line.startswith(b"#")][:200]
    if lines and 2 * sum(bool(_JSON_START.match(line)) for line in lines) >= len(lines):
        return "jsonl"
    # A table may hold fastText's labels in a column, under a header.
    labelled = [bool(_FASTTEXT_LABEL.search(line)) for line in lines]
    if lines and 3 * sum(labelled) >= len(lines) and (labelled[0] or b"\t" not in lines[0]):
        return "fasttext"
    lines = [line if len(line) < 500 else line[:500].rsplit(None, 1)[0] for line in lines]
    pairs = [
        line for line in (line.partition(b"#")[0].strip() for line in lines) if _LIBSVM_LINE.fullmatch(line)
    ]
    # A header over a column of times, such as 12:30, is a table's.
    headed = bool(lines) and b"\t" in lines[0] and b":" not in lines[0] and lines[0][:1].isalpha()
    if not headed and 2 * len(pairs) >= len(lines) and any(b":" in line for line in pairs):
        return "libsvm"
    # Bars with a space on both sides, several to a line, are a table's.
    named = [
        line for line in lines if _VW_START.match(line) and line.count(b" | ") < max(2, line.count(b"|"))
    ]
    return "vw" if named and 2 * len(named) >= len(lines) else "csv"
