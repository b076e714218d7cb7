"""`fastsgd convert`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from fastsgd.app.cli.console import Stopwatch, check_outputs, cost_line, show
from fastsgd.app.cli.options import DATASET, RESOURCES, AsJson, Data, Options, dataset, inputs, with_flags
from fastsgd.core.errors import quoted, warn
from fastsgd.core.resources import Resources, format_bytes


@with_flags(reading=DATASET, resources=RESOURCES)
def convert(
    data: Data,
    output: Annotated[
        str,
        typer.Option(
            "--output", "-o", metavar="OUT", help="An .arrow, .parquet or .jsonl file.", show_default=False
        ),
    ],
    shuffle: Annotated[
        bool, typer.Option("--shuffle", help="Put the rows in uniformly random order.")
    ] = False,
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="Sets that order.")] = 0,
    as_json: AsJson = False,
    *,
    reading: Options,
    resources: Options,
) -> None:
    """Rewrite data as Arrow or Parquet, for fast training."""
    from fastsgd.app.conversion.convert import convert as rewrite
    from fastsgd.model.writers.tables import format_of

    if seed and not shuffle:
        warn("--seed has no effect without --shuffle.")
    kind = format_of(output, ("arrow", "parquet", "jsonl"))
    check_outputs([output], inputs(data, reading))
    for folder in filter(os.path.isdir, data):
        if Path(output).resolve().is_relative_to(Path(folder).resolve()):
            warn(
                f"{output} is inside {folder}, which will then give every row twice. Move it out afterwards."
            )
    checked, stopwatch = Resources.resolve(**resources), Stopwatch()
    result = rewrite(dataset(data, reading), output, kind, checked, seed if shuffle else None)
    result |= {"bytes": os.path.getsize(output), **stopwatch.costs(result["rows"]), "output": output}
    rows = f"{result['rows']:,} {'shuffled ' * shuffle}rows"
    said = [f"Wrote {rows} ({format_bytes(result['bytes'])}) to {output} in {cost_line(result)}."]
    said += [
        f"The {role}s are in column {quoted(result[role])}." for role in ("label", "weight") if result[role]
    ]
    show(result, as_json, *said)
