"""`fastsgd inspect`."""

import os
from typing import Annotated

import typer

from fastsgd.app.cli.console import show
from fastsgd.app.cli.options import DATASET, RESOURCES, AsJson, Options, dataset, with_flags
from fastsgd.core.errors import SettingError, option


@with_flags(reading=DATASET, resources=RESOURCES)
def inspect(
    data: Annotated[
        list[str],
        typer.Argument(metavar="DATA|MODEL", help="Data of any kind, or one model file.", show_default=False),
    ],
    top: Annotated[int, typer.Option(min=0, metavar="N", help="How many of a model's weights to show.")] = 20,
    as_json: AsJson = False,
    *,
    reading: Options,
    resources: Options,
) -> None:
    """Describe data and warn of its traps, or describe a model."""
    from fastsgd.core.resources import Resources
    from fastsgd.metrics.annotated import json_safe
    from fastsgd.model.archive import kind_of_archive
    from fastsgd.render.terminal import rich_view

    if len(data) == 1 and (
        data[0].endswith(".fsgd") or (os.path.isfile(data[0]) and kind_of_archive(data[0]))
    ):
        from fastsgd.app.inspect_model import inspect_model

        if reading:
            raise SettingError(f"{option(next(iter(reading)))} is for data, and {data[0]} is a model.")
        found, summary = inspect_model(data[0], top)
    else:
        from fastsgd.diagnose.data import inspect_data
        from fastsgd.diagnose.display import data_summary

        found = inspect_data(dataset(data, reading), Resources.resolve(**resources))
        summary = data_summary(found)
    show(json_safe(found), as_json, rich_view(summary))
