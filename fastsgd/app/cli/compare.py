"""`fastsgd compare`."""

from typing import Annotated

import typer

from fastsgd.app.cli.console import show
from fastsgd.app.cli.options import DATASET, RESOURCES, AsJson, Options, dataset, inputs, with_flags
from fastsgd.app.cli.outputs import check_outputs
from fastsgd.app.cli.reports import ReportPath, finished
from fastsgd.core.errors import SettingError


@with_flags(reading=DATASET, resources=RESOURCES)
def compare(
    models: Annotated[
        list[str],
        typer.Argument(
            metavar="MODEL...", help="Model files; the first is the baseline.", show_default=False
        ),
    ],
    data: Annotated[
        list[str],
        typer.Option(
            "--data", metavar="DATA", help="A file, folder, quoted glob or URL. It can be repeated."
        ),
    ],
    report_path: ReportPath = None,
    as_json: AsJson = False,
    *,
    reading: Options,
    resources: Options,
) -> None:
    """Measure models on the same rows, and say which differences are beyond chance."""
    import fastsgd

    if len(set(models)) < max(2, len(models)):
        raise SettingError("Give two or more model files, each once.")
    check_outputs([report_path], [*models, *inputs(data, reading)])
    comparison = fastsgd.compare({path: path for path in models}, dataset(data, reading), **resources)
    comparison, said = finished(comparison, {}, report_path)
    show(comparison.to_dict(), as_json, comparison, *said)
