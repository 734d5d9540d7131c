"""Messages and progress, both on standard error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from knn_numba.runtime.extras import require


def say(message: str) -> None:
    """Print a line, with control characters spelt out: it may quote a user's file."""
    print("".join(c if c.isprintable() else repr(c)[1:-1] for c in message), file=sys.stderr)


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[float], None]]:
    """Show a bar if there is a terminal. Yields a function that takes the share done."""
    console = require("rich.console", "cli").Console(stderr=True)
    bars = require("rich.progress", "cli").Progress(
        console=console, transient=True, disable=not sys.stderr.isatty()
    )
    task = bars.add_task(label, total=1)
    with bars:
        yield lambda share: bars.update(task, completed=share)
