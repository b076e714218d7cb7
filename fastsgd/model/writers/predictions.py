"""A model's predictions, as a file."""

import contextlib
from collections.abc import Generator, Sequence

import numpy as np
import pyarrow as pa

from fastsgd.io.roles import Column
from fastsgd.model.scoring import Scoring, score_columns
from fastsgd.model.writers.tables import write_batches


def _batches(
    scoring: Scoring, keep: Sequence[Column], scores: list[str]
) -> Generator[pa.RecordBatch, None, None]:
    """Kept columns have the types in which they were read. A file can widen them later, as a stream cannot."""
    with contextlib.closing(scoring.scan(extra=[(name, "keep") for name in keep])) as scan:
        for encoded in scan:
            kept = dict(scoring.column(encoded, name, "keep") for name in keep)
            yield scoring.batch(encoded, kept, scores)


def write_predictions(scoring: Scoring, keep: Sequence[Column], path: str, kind: str) -> int:
    """Returns the rows written. A .npy file gets the margins alone."""
    fitted = scoring.fitted
    no_rows = score_columns(fitted, np.empty((0, len(fitted.linear.offset))), None)
    scores = ["margin"] if kind == "npy" else list(no_rows)
    schema = pa.schema([(name, no_rows[name].type) for name in scores])
    with contextlib.closing(_batches(scoring, keep, scores)) as batches:
        rows = write_batches(path, kind, batches, schema, scoring.resources, fitted.classes.names)
    scoring.warn_of_losses()
    return rows
