"""The groups of flags that several commands share, and what their text becomes."""

import csv
import dataclasses
import functools
import inspect
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fastsgd.core.errors import SettingError, option
from fastsgd.core.resources import DEFAULT_MEMORY
from fastsgd.core.settings import Settings

if TYPE_CHECKING:
    from fastsgd.io.dataset import Dataset

Data = Annotated[
    list[str],
    typer.Argument(
        metavar="DATA", help="Files, folders, globs or URLs; - for standard input.", show_default=False
    ),
]
ModelPath = Annotated[str, typer.Argument(metavar="MODEL", help="A model file.", show_default=False)]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
Options = dict[str, Any]
_METAVARS = {int: "N", float: "NUMBER", str: "NAME"}


@dataclass(frozen=True)
class Flag:
    name: str
    kind: Any
    help: str
    metavar: str | None = None
    convert: Callable[[Any], Any] = lambda value: value
    default: object = None  # shown in the help; a flag that is left out is never passed on
    negatable: bool = True  # whether a boolean has a --no- form

    def parameter(self, panel: str) -> inspect.Parameter:
        flag = self.name.replace("_", "-")
        spelling = f"--{flag}/--no-{flag}" if self.kind is bool and self.negatable else f"--{flag}"
        shown = ("on" if self.default else "off") if isinstance(self.default, bool) else self.default
        text = self.help if self.default in (None, ()) else f"{self.help} [default: {shown}]"
        info = typer.Option(
            spelling,
            help=text,
            metavar=self.metavar or _METAVARS.get(self.kind),
            show_default=False,
            rich_help_panel=panel,
        )
        return inspect.Parameter(
            self.name,
            inspect.Parameter.KEYWORD_ONLY,
            default=None,
            annotation=Annotated[self.kind | None, info],
        )


@dataclass(frozen=True)
class Group:
    panel: str
    flags: tuple[Flag, ...]

    def without(self, *names: str) -> "Group":
        return Group(self.panel, tuple(flag for flag in self.flags if flag.name not in names))


def with_flags(**groups: Group) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Replace each named parameter of a command by a group's flags. It receives those given, as a dict."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def run(**values: Any) -> None:
            gathered = {
                name: {
                    flag.name: flag.convert(value)
                    for flag in group.flags
                    if (value := values.pop(flag.name)) not in (None, [])
                }
                for name, group in groups.items()
            }
            command(**values, **gathered)

        own = [
            parameter
            for parameter in inspect.signature(command).parameters.values()
            if parameter.name not in groups
        ]
        parameters = own + [flag.parameter(group.panel) for group in groups.values() for flag in group.flags]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate


def column(text: str) -> str:
    from fastsgd.features.names import Typed

    return Typed(text)


def items(text: str) -> list[str]:
    """Values between commas. One that holds a comma goes in double quotes."""
    try:
        return next(csv.reader([text])) or [""]
    except csv.Error:
        return [text]


def columns(texts: list[str]) -> list[str]:
    return [column(name) for text in texts for name in items(text)]


def _named_numbers(text: str) -> Any:
    try:
        if text.startswith("{"):
            return json.loads(text)
        return {label: float(weight) for label, weight in (item.rsplit("=", 1) for item in items(text))}
    except ValueError:
        return text  # "balanced", or something that the setting's own check describes


def _crosses(texts: list[str]) -> list[list[str]]:
    if texts == ["none"]:
        return []
    crosses = [columns([text if "," in text else text.replace(":", ",")]) for text in texts]
    if any(len(names) not in (2, 3) for names in crosses):
        raise SettingError(
            f"Each {option('cross')} takes two columns or three, as in {option('cross', 'site,device')}."
        )
    return crosses


def _columns_or_auto(texts: list[str]) -> list[str] | str:
    return "auto" if texts == ["auto"] else [] if texts == ["none"] else columns(texts)


def _lengths(text: str) -> Any:
    try:
        return () if text == "none" else tuple(map(int, items(text)))
    except ValueError:
        return text  # which the setting's own check describes


_SETTING_FORMS: dict[str, tuple[Any, str | None, Callable[[Any], Any]]] = {
    "batch_size": (str, "N|full", lambda text: int(text) if text.isdecimal() else text),
    "class_weight": (str, "balanced|LABEL=W,...", _named_numbers),
    "penalty_factors": (str, "COL=F,...", _named_numbers),
    "char_ngrams": (str, "MIN,MAX|none", _lengths),
    "cross": (list[str], "COL,COL[,COL]", _crosses),
    "curves": (list[str], "auto|COL,...", _columns_or_auto),
    "calendar": (list[str], "auto|COL,...", _columns_or_auto),
}


def _setting_flag(field: dataclasses.Field[Any]) -> Flag:
    if field.name in _SETTING_FORMS:
        kind, metavar, convert = _SETTING_FORMS[field.name]
        return Flag(field.name, kind, field.metadata["help"], metavar, convert)
    return Flag(
        field.name,
        getattr(field.type, "__args__", [field.type])[0],
        field.metadata["help"],
        default=field.default,
    )


SETTINGS = Group("Training", tuple(map(_setting_flag, dataclasses.fields(Settings))))
RESOURCES = Group(
    "Resources",
    (
        Flag(
            "memory", str, "The budget for buffers, decoding and the model.", "SIZE", default=DEFAULT_MEMORY
        ),
        Flag("threads", int, "At most this many; by default all cores."),
        Flag("temp_dir", str, "Where caches and spills go.", "DIR"),
        Flag("progress", bool, "Show a bar; by default on a terminal."),
    ),
)
DATASET = Group(
    "Data",
    (
        Flag("label", str, "The label column, by name or position.", "COL", column),
        Flag("label_file", list[str], "Labels separate from the features.", "Y.npy"),
        Flag("positive", str, "The positive label; all others are negative.", "VALUE"),
        Flag("weight", str, "The column of row weights, or a .npy file beside --label-file.", "COL", column),
        Flag("features", list[str], "Use only these columns.", "COL,...", columns),
        Flag("ignore", list[str], "Leave out these columns.", "COL,...", columns),
        Flag("numeric", list[str], "Read these columns as numbers.", "COL,...", columns),
        Flag("categorical", list[str], "Read these columns as categories.", "COL,...", columns),
        Flag("text", list[str], "Split these columns into words.", "COL,...", columns),
        Flag(
            "format",
            str,
            "npy, arrow, parquet, csv, jsonl, fasttext, libsvm or vw; by default found from the content.",
            "FORMAT",
        ),
        Flag("header", bool, "Whether a CSV file's first row names the columns."),
        Flag("delimiter", str, "The character between cells, or tab or space.", "CHAR"),
        Flag("decimal", str, "The decimal mark: a point or a comma.", "CHAR"),
        Flag("quote", str, "The quote character, or none.", "CHAR"),
        Flag("encoding", str, "A text file's encoding.", "NAME"),
        Flag("skip_rows", int, "Lines to pass over at the top of each text file.", "N"),
        Flag(
            "na_values",
            list[str],
            "Values that stand for a missing one. The model keeps them.",
            "TEXT,...",
            lambda texts: [item for text in texts for item in items(text)],
        ),
        Flag("day_first", bool, "Whether 01/02/2024 is in February."),
        Flag("on_bad_row", str, "error, or skip to drop and count bad rows.", "error|skip", default="error"),
    ),
)


def inputs(paths: list[str], options: Mapping[str, Any]) -> list[str]:
    """Everything that a command reads as data, and so must not overwrite."""
    more = [
        path
        for name in ("label_file", "validation", "validation_label_file")
        for path in options.get(name, ())
    ]
    return [*paths, *more, *([options["weight"]] if "label_file" in options and "weight" in options else [])]


def dataset(paths: list[str], options: Mapping[str, Any]) -> "Dataset":
    from fastsgd.io.dataset import Dataset

    given = dict(options)
    labels = given.pop("label_file", None)
    return Dataset(
        paths[0] if len(paths) == 1 else paths, labels[0] if labels and len(labels) == 1 else labels, **given
    )
