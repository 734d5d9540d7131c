"""Messages and progress, both on standard error."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from typing import TextIO

from knn_numba.runtime import steering
from knn_numba.runtime.extras import require

_LOG_SECONDS = 30  # Between lines of progress, where there is no terminal to draw a bar on.
_PACE_SECONDS = 300  # Rates are means over this long.


def printable(text: str) -> str:
    """Spell out control characters, since ``text`` may quote a user's file."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def say(*lines: str, file: TextIO | None = None) -> None:
    for line in lines:
        print(printable(line), file=file or sys.stderr)


def note(*notes: str) -> None:
    """Tell the user things that do not stop the command."""
    say(*(f"Note: {text}" for text in notes))


class _Saying(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(*record.getMessage().split("\n"))


@contextmanager
def showing_log(is_verbose: bool) -> Iterator[None]:
    """Show the package's debugging messages within a ``with`` block, if the user asks for them."""
    log, handler = logging.getLogger("knn_numba"), _Saying()
    level = log.level
    if is_verbose:
        log.addHandler(handler)
        log.setLevel(logging.DEBUG)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


@contextmanager
def progress_bar(
    label: str, *, beside_output: bool = False
) -> Iterator[Callable[[int, float | None], None]]:
    """Show a bar on a terminal, unless the rows are going there; in a log, a line now and then.

    Yields a function that takes the rows done and their share of the whole, if that is known.
    """
    rich = require("rich.progress", "cli")
    bars = rich.Progress(
        label,
        rich.BarColumn(bar_width=None),
        rich.TaskProgressColumn(),
        "{task.description}",
        console=require("rich.console", "cli").Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        speed_estimate_period=_PACE_SECONDS,
    )
    # rich times a task from its first update, so neither compiling nor resumed rows distort it.
    tasks = bars.add_task("", total=None), bars.add_task("", total=None, visible=False)
    (whole, counter), logged = bars.tasks, time.monotonic()
    is_logged = not sys.stderr.isatty()

    def advance(rows: int, share: float | None) -> None:
        nonlocal logged
        bars.update(tasks[0], completed=share, total=None if share is None else 1)
        bars.update(tasks[1], completed=rows)
        text = f"{rows:,} rows" + (f", {counter.speed:,.0f} rows/s" if counter.speed else "")
        if whole.time_remaining is not None:
            text += f", {timedelta(seconds=whole.time_remaining)} left"
        bars.update(tasks[0], description=text)
        if is_logged and time.monotonic() - logged >= steering.size("log_seconds", _LOG_SECONDS):
            logged = time.monotonic()
            say(f"{label}: {text}")

    with nullcontext() if is_logged or (beside_output and sys.stdout.isatty()) else bars:
        yield advance
