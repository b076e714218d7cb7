"""`fastsgd predict`."""

import contextlib
from typing import Annotated

import typer

from fastsgd.cli.console import Stopwatch, cost_line, show
from fastsgd.cli.options import (
    DATASET,
    RESOURCES,
    AsJson,
    Data,
    ModelPath,
    Options,
    columns,
    dataset,
    inputs,
    with_flags,
)
from fastsgd.cli.outputs import check_outputs
from fastsgd.errors import SettingError


@with_flags(reading=DATASET, resources=RESOURCES)
def predict(
    model: ModelPath,
    data: Data,
    output: Annotated[
        str,
        typer.Option(
            "--output",
            "-o",
            metavar="OUT",
            help="A .parquet, .arrow or .csv file; or .npy, for the margins alone.",
            show_default=False,
        ),
    ],
    keep: Annotated[
        list[str] | None, typer.Option(metavar="COL,...", help="Copy these columns to the output.")
    ] = None,
    as_json: AsJson = False,
    *,
    reading: Options,
    resources: Options,
) -> None:
    """Score data: one row out for each row in, in file order."""
    import numpy as np
    import pyarrow as pa

    import fastsgd
    from fastsgd.model.scoring import Scoring, score_columns
    from fastsgd.resources import Resources
    from fastsgd.sinks.tables import format_of, write_batches

    kind = format_of(output, ("parquet", "arrow", "csv", "npy"))
    if keep and kind == "npy":
        raise SettingError(
            "A .npy file holds the margins alone. To use --keep, write .parquet, .arrow or .csv."
        )
    check_outputs([output], [model, *inputs(data, reading)])
    checked, stopwatch = Resources.resolve(**resources), Stopwatch()
    fitted = fastsgd.load(model)._fitted
    scoring = Scoring(fitted, dataset(data, reading), checked, labelled=False)
    no_rows = pa.RecordBatch.from_pydict(
        score_columns(fitted, np.empty((0, len(fitted.linear.offset))), None)
    )
    with contextlib.closing(scoring.batches(columns(keep or []))) as batches:
        chosen = (batch.select(["margin"]) for batch in batches) if kind == "npy" else batches
        rows = write_batches(output, kind, chosen, no_rows.schema, checked, fitted.classes.names)
    result = {"rows": rows, **scoring.counts, **stopwatch.costs(rows), "output": output}
    show(result, as_json, f"Wrote {rows:,} rows to {output} in {cost_line(result)}.")
