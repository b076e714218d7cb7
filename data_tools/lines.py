"""Chunks as lines of libsvm, Vowpal Wabbit, fastText or JSON text, put together by Arrow's string functions."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from fastsgd.app.synthetic import Labels


def libsvm_lines(X: Any, y: Labels) -> pa.Buffer:
    """`label index:value ...`, with labels of 0/1 and indices that count from 0."""
    return _lines(_text(y), _pairs(X, bare_ones=False))


def vw_lines(X: Any, y: Labels) -> pa.Buffer:
    """Labels of -1/+1. A table's numbers go in namespace `n`, and its strings in `s` as `column=value`."""
    labels = _text(2 * y - 1)
    if not isinstance(X, pa.RecordBatch):
        return _lines(labels, "|", _pairs(X, bare_ones=True))
    numbers, strings = [], []
    for name, column in zip(X.schema.names, X.columns, strict=True):
        if pa.types.is_string(column.type):
            strings.append(pc.binary_join_element_wise(name, column, "="))
        else:
            numbers.append(pc.binary_join_element_wise(name, column.cast(pa.string()), ":"))
    return _lines(labels, "|n", *numbers, "|s", *strings)


def fasttext_lines(X: pa.RecordBatch, y: Labels) -> pa.Buffer:
    """`__label__1 the document`."""
    return _lines(pc.binary_join_element_wise("__label__", _text(y), ""), X["text"])


def json_lines(X: pa.RecordBatch, y: Labels) -> pa.Buffer:
    """`{"text": "the document", "label": 1}`. Generated words hold nothing that needs escaping."""
    return _lines(pc.binary_join_element_wise('{"text": "', X["text"], '", "label": ', _text(y), "}", ""))


def _text(values: Any) -> pa.Array:
    return pa.array(values).cast(pa.string())


def _pairs(X: Any, bare_ones: bool) -> pa.Array:
    """Each row's `index:value` words. With `bare_ones`, a value of 1 is left to be understood."""
    X = sparse.csr_matrix(X)
    values = pa.array(X.data, mask=X.data == 1 if bare_ones else None).cast(pa.string())
    words = pc.binary_join_element_wise(_text(X.indices), values, ":", null_handling="skip")
    return pc.binary_join(pa.ListArray.from_arrays(X.indptr, words), " ")


def _lines(*words: pa.Array | str) -> pa.Buffer:
    """Each row's words that are not null, with spaces between them and a newline after."""
    lines = pc.binary_join_element_wise(*words, " ", null_handling="skip")
    lines = pc.binary_join_element_wise(lines, "", "\n")
    _, offsets, data = lines.buffers()
    return data.slice(0, np.frombuffer(offsets, np.int32)[len(lines)])
