"""The one record of what ran: each step of a search, with its time and its counts of work.

The log is written from this record, and tests and benchmarks read it through `recording`. While
nothing is being recorded, `count` does nothing.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field


@dataclass
class Entry:
    """One run of a step. The searches that the step handed on have their entries ``within`` it."""

    step: str
    reason: str = ""
    n_queries: int = 0
    estimate: float = 0.0  # The seconds that the planner expected, or 0 if it had no estimate.
    seconds: float = 0.0
    n_answered: int = 0
    has_run: bool = True  # A step that has not yet been paid for is recorded too.
    # Several threads may count at once, so each appends and none adds.
    counts: list[tuple[str, int]] = field(default_factory=list)
    within: list["Entry"] = field(default_factory=list)

    def entries(self, step: str | None = None) -> list["Entry"]:
        """Return all that ran within this entry, at any depth, or only the runs of one step."""
        found = [each for own in self.within if own.has_run for each in (own, *own.entries())]
        return [each for each in found if step in (None, each.step)]

    def total(self, name: str) -> int:
        """Add up one count over this entry and all that ran within it."""
        return sum(n for each in (self, *self.entries()) for key, n in each.counts if key == name)

    def answered(self, step: str) -> int:
        """Count the queries that one step answered within this entry."""
        return sum(each.n_answered for each in self.entries(step))


# The thread pool copies the context, so a task counts towards the step that started it.
_innermost: ContextVar[Entry | None] = ContextVar("entry", default=None)


def innermost() -> Entry | None:
    """Return the entry that is being recorded, if any is."""
    return _innermost.get()


def count(name: str, amount: int = 1) -> None:
    """Add to a count of the step that is running."""
    if entry := _innermost.get():
        entry.counts.append((name, amount))


@contextmanager
def recording(entry: Entry | None = None) -> Iterator[Entry]:
    """Record all that runs in a ``with`` block within ``entry``, by default a new one."""
    entry = entry or Entry("recording")
    if outer := _innermost.get():
        outer.within.append(entry)
    start, token = time.perf_counter(), _innermost.set(entry)
    try:
        yield entry
    finally:
        _innermost.reset(token)
        entry.seconds = time.perf_counter() - start
