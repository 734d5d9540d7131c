"""A process for each case and probe."""

import multiprocessing
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from typing import Any
from unittest import mock


def _run_and_stop_workers(task: Callable[[], Any]) -> Any:
    try:
        return task()
    finally:  # This process would wait for joblib's idle workers, which stay for five minutes.
        for worker in multiprocessing.active_children():
            worker.terminate()


@contextmanager
def process(environment: Mapping[str, str] = {}) -> Iterator[Callable[[Callable[[], Any]], Any]]:
    """Yield what runs tasks in a new process and folder, which inherit nothing from the last.

    OpenBLAS and our kernels both read the environment once, as they load.
    """
    spawn = multiprocessing.get_context("spawn")
    with (
        mock.patch.dict(os.environ, environment),
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, spawn, os.chdir, [folder]) as child,
    ):
        yield lambda task: child.submit(_run_and_stop_workers, task).result()


def apart(task: Callable[[], Any], environment: Mapping[str, str] = {}) -> Any:
    """Run one task in a `process` of its own."""
    with process(environment) as run:
        return run(task)
