"""`fastsgd export`."""

from typing import Annotated

import typer

from fastsgd.app.cli.console import check_outputs, show
from fastsgd.app.cli.options import DATASET, AsJson, ModelPath, Options, dataset, inputs, with_flags
from fastsgd.core.errors import SettingError, option


@with_flags(reading=DATASET)
def export(
    model: ModelPath,
    output: Annotated[str, typer.Option("--output", "-o", metavar="OUT.onnx", help="The file to write.")],
    vocabulary: Annotated[
        list[str] | None,
        typer.Option(metavar="DATA", help="Data that holds the categories to look up; any other scores 0."),
    ] = None,
    as_json: AsJson = False,
    *,
    reading: Options,
) -> None:
    """Write a model as an ONNX graph."""
    import fastsgd

    if reading and not vocabulary:
        raise SettingError(
            f"{option(next(iter(reading)))} is for reading --vocabulary. Give that, or leave it out."
        )
    check_outputs([output], [model, *inputs(vocabulary or [], reading)])
    fastsgd.load(model).to_onnx(output, vocabulary=dataset(vocabulary, reading) if vocabulary else None)
    show({"output": output}, as_json, f"Wrote the graph to {output}.")
