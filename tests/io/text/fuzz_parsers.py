"""Feeds damaged lines to the jitted parsers, and compares them with slow parsers made of regular expressions.

test_fuzz.py runs it with bounds checks on. For a longer run: python fuzz_parsers.py SEED ROUNDS
"""

import contextlib
import io
import math
import random
import re
import sys

import numba
import numpy as np

from fastsgd.core.errors import DataError
from fastsgd.io.base import MAX_SPARSE_INDEX, Block, Request
from fastsgd.io.csv.part import CsvPart
from fastsgd.io.text.content import PipedContent
from fastsgd.io.text.dialect import Dialect
from fastsgd.io.text.libsvm import LibsvmPart
from fastsgd.io.text.vw import VwPart

BITS = [
    *"0123456789 \t\r\n:|#'.,;+-eEx\0\\\"é\u00a0\ufeff\x1b\x1f",
    "qid:",
    "9" * 21,
    "e999",
    "nan",
    "\r\n",
    '""',
]
LIBSVM = [
    "1 qid:2 3:0.5 12:-1e-3 2147483646:1 # note",
    "-1 1:1 2:1 123456789:.12345678901234567890",
    "0 9:1 4:2 7:3 1:4 8:5",
    "0",
    "",
]
VW = [
    "1 2 0.5 'tag |space:2 a b:1.5 | c:0 d",
    "-1 tag|a x:1e3",
    "| a",
    "7\t1 |a c:oslo d:inf",
    "0 |" + "n" * 30 + " a b c d e",
    "",
]
CSV = ['1,"a, b",2024-01-02', '2.5,"x\ny ""z""",3/4/2024', " 3 , c ,", ",,", ""]


def number(word):
    if not (re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", word) and math.isfinite(float(word))):
        raise ValueError(word)
    return float(word)


def words_of(text):
    return re.findall(r"[^ \t]+", text)


def slow_libsvm(line):
    words = words_of(line.partition("#")[0])
    if not words:
        return None
    label, pairs = None if ":" in words[0] else number(words.pop(0)), []
    for index, _, value in (word.partition(":") for word in words):
        value = number(value)
        if index != "qid" or pairs:
            if not (index.isdigit() and int(index) not in dict(pairs) and int(index) <= MAX_SPARSE_INDEX):
                raise ValueError(index)
            pairs.append((int(index), value))
    return label, sorted(pairs)


def slow_weighted(line):
    first = re.match(r"[ \t]*([^ \t#:]*):([^ \t#]*)", line)
    with contextlib.suppress(ValueError):
        line = f"{number(first[1])} {line[first.end() :]}" if first and number(first[2]) < math.inf else line
    return slow_libsvm(line)


def is_word(value):
    if not value or ":" in value or re.fullmatch(r"(?i)[+-]?(nan|inf|infinity)", value):
        return False
    return bool(re.match("[A-Za-z_é\ufeff]", value)) or not re.search(r"\d", value)


def slow_vw(line):
    head, *spaces = line.split("|")
    if spaces and (after := re.fullmatch(r"[ \t]*[^ \t][^\t]*\t+( *[^ \t'][^ \t]* [^\t]*)", head)):
        head = after[1]
    words, pairs = words_of(head), []
    if not spaces:
        return number("no bar") if words else None
    if words and (words[-1][0] == "'" or head[-1] not in " \t"):
        words.pop()
    label = [*map(number, words), None][0] if len(words) < 4 else number("too many")
    for text in spaces:
        features = words_of(text)
        space, colon, scale = (features.pop(0) if text[:1] not in " \t" else "").partition(":")
        scale = number(scale) if colon else 1.0
        for name, colon, value in (feature.partition(":") for feature in features):
            if name and is_word(value):
                pairs.append((f"{space}^{name}^{value}", 1.0))
                continue
            value = number(repr(scale * (number(value) if colon else 1.0)) if name else "no name")
            pairs += [(f"{space}^{name}", value)] if value else []
    return label, pairs


def damaged(rng, lines):
    text = "\n".join(rng.choices(lines, k=rng.randint(1, 12)))
    for _ in range(rng.randint(0, 12)):
        at = rng.randint(0, len(text))
        text = text[:at] + rng.choice(BITS) * rng.randint(0, 1) + text[at + rng.choice([0, 0, 1, 5]) :]
    return text


def chunks_of(rng, reader, text):
    part = reader(PipedContent(io.BytesIO(text.encode()), "fuzz", None), Dialect())
    return [
        parse()
        for parse in part.read(Block(0), Request(chunk_bytes=rng.choice([1, 99, 9999]), skip_bad=True))
    ]


def compare(rng, reader, slow, text):
    expected, found = [], []
    for line in re.split(r"\r\n?|\n", text):
        try:
            expected += [(False, *row)] if (row := slow(line)) else []
        except ValueError:
            expected.append((True, None, []))
    for chunk in chunks_of(rng, reader, text):
        indptr, keys, values = (array.tolist() for array in chunk.sparse or chunk.terms)
        for row, label in enumerate(chunk.labels.tolist()):
            pairs = list(zip(keys, values, strict=True))[indptr[row] : indptr[row + 1]]
            found.append((bool(chunk.bad and chunk.bad.mask[row]), label, pairs))

    def keys_of(rows):
        return [(bad, label is None, [key for key, _ in pairs]) for bad, label, pairs in rows]

    def numbers_of(rows):
        return [x for _, label, pairs in rows for x in (label or 0, *(value for _, value in pairs))]

    assert keys_of(found) == keys_of(expected), text
    assert np.allclose(numbers_of(found), numbers_of(expected), rtol=1e-15, atol=1e-300), text
    return len(found)


def main(seed, rounds):
    assert numba.config.BOUNDSCHECK
    rng, rows = random.Random(seed), 0
    for turn in range(rounds):
        # Clean first lines settle the encoding, and that VW's labels are numbers.
        rows += compare(rng, LibsvmPart, slow_libsvm, "1 1:1\n" * 30 + damaged(rng, LIBSVM)) - 30
        weighted = damaged(rng, [*LIBSVM, "-1:2.5 qid:1 4:1 2:2", " 1:3"])
        rows += compare(rng, LibsvmPart, slow_weighted, "+1:2 1:1\n" * 30 + weighted) - 30
        rows += compare(rng, VwPart, slow_vw, "1 | a\n" * 30 + damaged(rng, VW)) - 30
        try:
            for chunk in chunks_of(rng, CsvPart, damaged(rng, CSV)) if turn % 4 == 0 else ():
                chunk.columns.validate(full=True)
                assert chunk.columns.num_rows == chunk.rows
        except DataError:
            pass
    print(rows)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
