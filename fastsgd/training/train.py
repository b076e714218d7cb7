"""The `train` function."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from fastsgd.core.resources import DEFAULT_MEMORY, Memory, PathLike, Resources
from fastsgd.core.settings import Settings
from fastsgd.io.dataset import as_dataset
from fastsgd.model.model import Model
from fastsgd.training.fit import fit_one
from fastsgd.training.options import Callback, Options, settings_for

F = TypeVar("F", bound=Callable[..., Any])


def takes_settings(function: F) -> F:
    """Spell out `**settings` in a function's signature and docstring, for `help` and for editors."""
    signature, fields = inspect.signature(function), dataclasses.fields(Settings)
    own = [each for each in signature.parameters.values() if each.kind != each.VAR_KEYWORD]
    added = [
        inspect.Parameter(each.name, inspect.Parameter.KEYWORD_ONLY, default=each.default) for each in fields
    ]
    function.__signature__ = signature.replace(parameters=own + added)  # type: ignore[attr-defined]
    lines = "".join(f"\n    {each.name}: {each.metadata['help']}" for each in fields)
    function.__doc__ = f"{function.__doc__}\n    Settings, where None lets the engine choose:\n{lines}"
    return function


@takes_settings
def train(
    data: Any,
    *,
    validation: Any = None,
    init: Model | None = None,
    callback: Callback | None = None,
    checkpoint: PathLike | None = None,
    checkpoint_every: float = 60.0,
    resume: bool = False,
    memory: Memory = DEFAULT_MEMORY,
    threads: int | None = None,
    temp_dir: PathLike | None = None,
    progress: bool | None = None,
    client: Any = None,
    **settings: Any,
) -> Model:
    """Train a linear classifier on a `Dataset`, or on a source that carries its own labels, within `memory`.

    `validation` is a `Dataset`, or the share of rows to hold out. `init` is a model to continue from.
    `callback` is given each epoch's record. `checkpoint` is a file to save the run in, every
    `checkpoint_every` seconds, and `resume` goes on from it. `client` is a Dask client.

    >>> model = train(Dataset([[0.0], [1.0], [2.0], [3.0]], [0, 0, 1, 1]))
    >>> model.predict([[0.5], [2.5]]).tolist()
    [0, 1]
    """
    resources = Resources.resolve(memory, threads, temp_dir, progress)
    options = Options(
        validation,
        init,
        callback,
        checkpoint=checkpoint,
        checkpoint_every=checkpoint_every,
        resume=resume,
        client=client,
    )
    return fit_one(as_dataset(data), settings_for(settings, init), options, resources)
