"""Reading ahead and writing behind, each by one item, while the caller's thread searches.

Without ``overlaps`` both stay on the caller's thread, as a job that was given one thread expects.
"""

import threading
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import TypeVar

from knn_numba.runtime.threads import WAKE_SECONDS

Item = TypeVar("Item")

_STOP_SECONDS = 0.7  # Time for a reader to finish its chunk. One that waits on a pipe is left.


@contextmanager
def read_ahead(items: Generator[Item, None, None], overlaps: bool) -> Iterator[Iterator[Item]]:
    """Run ``items`` on another thread. Its error reaches the caller after the items before it."""
    if not overlaps:
        with closing(items):
            yield items
        return
    wanted: SimpleQueue[bool] = SimpleQueue()
    ready: SimpleQueue[Item | BaseException | None] = SimpleQueue()

    def produce() -> None:
        try:
            with closing(items):
                while wanted.get():
                    ready.put(next(items, None))
        except BaseException as error:
            ready.put(error)

    def take() -> Item | BaseException | None:
        while True:
            with suppress(Empty):
                return ready.get(timeout=WAKE_SECONDS)

    def consume() -> Iterator[Item]:
        wanted.put(True)
        while (item := take()) is not None:
            if isinstance(item, BaseException):
                raise item
            wanted.put(True)
            yield item

    thread = threading.Thread(target=produce, name="knn_numba reader", daemon=True)
    thread.start()
    try:
        yield consume()
    finally:
        wanted.put(False)
        thread.join(_STOP_SECONDS)


@contextmanager
def write_behind(write: Callable[[Item], None], overlaps: bool) -> Iterator[Callable[[Item], None]]:
    """Yield a function that hands an item to ``write`` on another thread, in order."""
    pending: list[Future[None]] = []

    def settle() -> None:
        if pending:
            pending.pop().result()

    def hand_over(item: Item) -> None:
        settle()
        pending.append(thread.submit(write, item))

    with ThreadPoolExecutor(1, "knn_numba writer") as thread:
        yield hand_over if overlaps else write
        settle()
