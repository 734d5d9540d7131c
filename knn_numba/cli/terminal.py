"""Messages and progress, both on standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TextIO

from knn_numba.runtime.extras import require


def say(*lines: str, file: TextIO | None = None) -> None:
    """Print lines, with control characters spelt out: they may quote a user's file."""
    for line in lines:
        shown = "".join(c if c.isprintable() else repr(c)[1:-1] for c in line)
        print(shown, file=file or sys.stderr)


@contextmanager
def progress_bar(
    label: str, *, beside_output: bool = False
) -> Iterator[Callable[[int, float | None], None]]:
    """Show a bar if there is a terminal, unless the rows themselves are going there.

    Yields a function that takes the rows done and their share of the whole, if that is known.
    """
    console = require("rich.console", "cli").Console(stderr=True)
    if not sys.stderr.isatty() or (beside_output and sys.stdout.isatty()):
        yield lambda rows, share: None
        return
    rich = require("rich.progress", "cli")
    bars = rich.Progress(
        label,
        rich.BarColumn(bar_width=None),
        rich.TaskProgressColumn(),
        "{task.description}",
        console=console,
        transient=True,
        redirect_stdout=False,
    )
    task = bars.add_task("", total=None)
    # Rates count from the first report, so neither compiling nor resumed rows distort them.
    first: list[tuple[float, int, float]] = []

    def advance(rows: int, share: float | None) -> None:
        now, text = time.perf_counter(), f"{rows:,} rows"
        if first:
            began, rows_before, share_before = first[0]
            text += f", {(rows - rows_before) / (now - began):,.0f} rows/s"
            if share is not None and share > share_before:
                left = (now - began) * (1 - share) / (share - share_before)
                text += f", {timedelta(seconds=round(left))} left"
        else:
            first.append((now, rows, share or 0.0))
        bars.update(task, description=text, completed=share, total=None if share is None else 1)

    with bars:
        yield advance
