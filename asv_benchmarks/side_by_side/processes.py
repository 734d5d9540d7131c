"""A process for each case and probe."""

import multiprocessing
import os
import tempfile
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from typing import Any
from unittest import mock


def _run_and_stop_workers(task: Callable[[], Any]) -> Any:
    try:
        return task()
    finally:  # This process would wait for joblib's idle workers, which stay for five minutes.
        for worker in multiprocessing.active_children():
            worker.terminate()


def apart(task: Callable[[], Any], environment: Mapping[str, str] = {}) -> Any:
    """Run a task in a process and a folder of its own, so that it inherits nothing from the last.

    OpenBLAS and our kernels both read the environment once, as they load.
    """
    spawn = multiprocessing.get_context("spawn")
    with (
        mock.patch.dict(os.environ, environment),
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, spawn, os.chdir, [folder]) as child,
    ):
        return child.submit(_run_and_stop_workers, task).result()
