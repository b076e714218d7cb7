"""The `fastsgd` command: its subcommands, and how errors, warnings and signals reach the shell."""

import atexit
import functools
import gc
import os
import sys
import warnings
from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from fastsgd._version import __version__
from fastsgd.app.cli import convert, demo, evaluate, export, inspect, predict, train
from fastsgd.core.errors import FastSGDError, FastSGDWarning, SettingError, spell_options_as_flags
from fastsgd.core.resources import advice_for
from fastsgd.core.signals import interrupt_on_sigterm, repeating_lost_signals
from fastsgd.render.summary import printable


class SectionedCommand(TyperCommand):
    """Help in plain sections. Typer's boxes cut long flags short on a terminal of 80 columns."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                title = getattr(parameter, "rich_help_panel", None) or f"{parameter.param_type_name.title()}s"
                sections.setdefault(title, []).append(record)
        for title, records in sections.items():
            with formatter.section(title):
                formatter.write_dl(records, col_max=24)


app = typer.Typer(
    add_completion=False,
    rich_markup_mode=None,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"fastsgd {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Train and evaluate linear classifiers on data far larger than memory."""


def _say(kind: str, message: object) -> None:
    text = "\n".join(map(printable, str(message).split("\n")))
    print(f"{kind}: {text}", file=sys.stderr)


def _guard(command: Callable[..., None]) -> Callable[..., None]:
    """Exit with 1 for bad data or a failed run, 2 for bad usage and 130 when interrupted; never a traceback."""

    @functools.wraps(command)
    def run(**options: Any) -> None:
        spell_options_as_flags(True)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("default", FastSGDWarning)
                warnings.showwarning = lambda message, *_, **__: _say("warning", message)
                command(**options)
        except KeyboardInterrupt as interrupt:
            _say("interrupted", " ".join(getattr(interrupt, "__notes__", ["no output was written."])))
            raise typer.Exit(130) from None
        except BrokenPipeError:
            raise  # Typer ends quietly when the reader of the output has gone.
        except Exception as error:
            if os.environ.get("FASTSGD_TRACEBACK"):
                raise
            unexpected = f"{type(error).__name__}: {error}. Set FASTSGD_TRACEBACK=1 to see where it arose."
            _say("error", error if isinstance(error, FastSGDError) else advice_for(error) or unexpected)
            raise typer.Exit(2 if isinstance(error, SettingError) else 1) from None
        finally:
            spell_options_as_flags(False)

    return run


for _command in (
    train.train,
    evaluate.evaluate,
    evaluate.compare,
    predict.predict,
    evaluate.metrics,
    train.tune,
    inspect.inspect,
    convert.convert,
    export.export,
    demo.demo,
):
    app.command(cls=SectionedCommand)(_guard(_command))


def main() -> None:
    if sys.platform == "linux" and os.uname().machine == "x86_64":
        # Arrow's builds here have jemalloc, which keeps less freed memory than the default at the same speed.
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "jemalloc")
    atexit.register(gc.freeze)  # Searching Numba's objects for garbage would take a fifth of a short command.
    interrupt_on_sigterm()
    with repeating_lost_signals():
        app(prog_name="fastsgd")
