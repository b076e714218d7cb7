"""The progress bar: on standard error in a terminal, and in place in a notebook."""

import html
import sys
import time
from types import TracebackType
from typing import Any, Self

_REFRESH_SECONDS = 0.1


def _notebook() -> Any:
    """IPython's display module, if this is a notebook's kernel."""
    ipython = sys.modules.get("IPython")
    shell = ipython.get_ipython() if ipython else None
    return sys.modules["IPython.display"] if hasattr(shell, "kernel") else None


def _clock(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}" if minutes >= 60 else f"{minutes}:{seconds:02}"


def _count(rows: float) -> str:
    """In at most seven characters, so that the bar fits 80 columns."""
    if rows >= 1e9:
        return f"{rows / 1e9:.2f}B"
    return f"{rows / 1e6:.1f}M" if rows >= 1e6 else f"{rows:,.0f}"


class Progress:
    """`enabled` of None shows the bar only where a person is watching."""

    def __init__(self, enabled: bool | None = False) -> None:
        self._display = _notebook()
        watched = self._display is not None or (sys.stderr is not None and sys.stderr.isatty())
        self._enabled = watched if enabled is None else enabled
        self._view: Any = None
        self.stage("", None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: object, trace: TracebackType | None) -> None:
        if self._view is not None:
            self._show()
            if self._display is None:
                self._view.stop()
                if not self._view.console.is_terminal:  # Rich leaves the last line of a log unended.
                    self._view.console.line()

    def stage(self, name: str, total: int | None, done: int = 0) -> None:
        """Begin a stage of `total` rows, of which `done` were done in an earlier run."""
        self.name, self._total, self._done, self._before = name, total, done, done
        self._loss: float | None = None
        self._started = self._shown = time.monotonic()

    def advance(self, rows: int, loss: float | None = None) -> None:
        self._done, self._loss = self._done + rows, loss
        if self._enabled and (self._view is None or time.monotonic() - self._shown > _REFRESH_SECONDS):
            self._show()

    def _details(self) -> str:
        speed = (self._done - self._before) / max(time.monotonic() - self._started, 1e-9)
        details = [f"{_count(self._done)} rows", f"{_count(speed)} rows/s"]
        if self._loss is not None:
            details.append(f"loss {self._loss:.4g}")
        if self._total and speed:
            details.append(f"{_clock(max(0, self._total - self._done) / speed)} left")
        return "  ".join(details)

    def _show(self) -> None:
        self._shown = time.monotonic()
        if self._display is not None:
            value = f' value="{self._done}" max="{self._total}"' if self._total else ""
            page = self._display.HTML(
                f"{html.escape(self.name)} <progress{value}></progress> {self._details()}"
            )
            if self._view is None:
                self._view = self._display.display(page, display_id=True)
            else:
                self._view.update(page)
            return
        from rich.console import Console
        from rich.live import Live
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        line = Table.grid(padding=(0, 1))
        line.add_row(
            Text(self.name),
            ProgressBar(self._total, self._done, width=12),
            Text(self._details(), no_wrap=True),
        )
        if self._view is None:
            console = Console(stderr=True)
            self._view = Live(
                line,
                console=console,
                auto_refresh=False,
                transient=console.is_terminal,
                redirect_stdout=sys.stdout.isatty(),
            )
            self._view.start()
        self._view.update(line, refresh=True)
