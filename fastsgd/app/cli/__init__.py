"""The command line. Its modules import the engine only inside a command, so that `--help` is quick."""

from fastsgd.app.cli.app import main

__all__ = ["main"]
