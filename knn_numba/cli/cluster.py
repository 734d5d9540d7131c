"""A Dask cluster as the workers of ``--scheduler``."""

# mypy: allow-untyped-calls

import asyncio
import logging
import pkgutil
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import partial

from knn_numba import __version__
from knn_numba.runtime.extras import require

require("distributed", "dask")

from distributed import Client, KilledWorker, Security, as_completed, rpc  # noqa: E402
from distributed.comm.addressing import get_address_host_port  # noqa: E402
from distributed.comm.core import CommClosedError  # noqa: E402

from knn_numba.batch.jobs.parts import Assignment, score_parts  # noqa: E402
from knn_numba.batch.jobs.scorer import Scorer  # noqa: E402
from knn_numba.cli.terminal import say  # noqa: E402
from knn_numba.distributed.blocks import unique_name  # noqa: E402
from knn_numba.distributed.broadcast import Broadcast  # noqa: E402

_CONNECT_SECONDS = 5
_POLL_SECONDS = 0.05
_LOOK_SECONDS = 0.5  # Between listings of the parts' folder.


class Cluster:
    """Runs a job's assignments as Dask tasks, which share one copy of the model in each worker."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self.n_threads = sum(client.nthreads().values())

    def run(
        self, scorer: Scorer, assignments: list[Assignment], while_waiting: Callable[[], None]
    ) -> list[str]:
        with _in_plain_words():
            broadcast, name = Broadcast.of(scorer).send(self._client), unique_name("knn-score")
            tasks = {
                (name, n): (partial(_score, job), broadcast) for n, job in enumerate(assignments)
            }
            pending = as_completed(self._client.get(tasks, list(tasks), sync=False))
            names: list[str] = []
            looked = time.monotonic()
            while not pending.is_empty():
                time.sleep(_POLL_SECONDS)
                for written in self._client.gather(pending.next_batch(block=False)):
                    names += written
                if time.monotonic() > looked + _LOOK_SECONDS:
                    while_waiting()
                    looked = time.monotonic()
            return names


def _score(assignment: Assignment, broadcast: Broadcast) -> list[str]:
    return score_parts(broadcast.open(), assignment)


@contextmanager
def connect(address: str) -> Iterator[Cluster]:
    """Reach the scheduler at ``address``, and wait until it has a worker."""
    _check_address(address)
    # The client logs a traceback on losing the scheduler, which we report in one line.
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL)
    with Client(address, timeout=_CONNECT_SECONDS) as client:
        if not client.nthreads():
            say(f"Waiting for a worker to join {address}.")
            client.wait_for_workers(1)
        _check_installations(client)
        yield Cluster(client)


def _check_address(address: str) -> None:
    """Refuse all but a scheduler's. A client would wait for ever on a port that stays silent."""
    try:
        _, port = get_address_host_port(address)
    except ValueError:
        port = 0
    if not 0 < port < 1 << 16:
        raise ValueError(f"--scheduler takes an address such as tcp://HOST:8786, got {address!r}.")
    security = Security().get_connection_args("client")
    if address.startswith("tls://") and security["ssl_context"] is None:
        raise ValueError(
            f"{address} needs certificates. Set ca-file, client.cert and client.key under "
            "distributed.comm.tls in Dask's configuration."
        )

    async def ask_kind() -> str:
        async with rpc(address, connection_args=security) as server:
            return str((await server.identity())["type"])

    advice = "Give the address that 'dask scheduler' printed after 'Scheduler at'."
    try:
        kind = asyncio.run(asyncio.wait_for(ask_kind(), _CONNECT_SECONDS))
    except OSError as error:
        raise ConnectionError(
            f"No Dask scheduler answered at {address} within {_CONNECT_SECONDS} s. {advice}"
        ) from error
    if kind in ("Worker", "Nanny"):
        raise ValueError(f"{address} is a Dask worker's address. {advice}")


def _check_installations(client: Client) -> None:
    """Refuse a cluster unless all of it can import this module, in this version."""
    question = pkgutil.resolve_name, f"{__name__}:__version__"
    workers = client.run(*question, on_error="return")  # One may be leaving just now.
    answers = {f"The worker {address}": answer for address, answer in workers.items()}
    try:
        answers["The scheduler"] = client.run_on_scheduler(*question)
    except ImportError as error:
        answers["The scheduler"] = error
    advice = f"Install knn_numba {__version__} there, with the extras cli and dask."
    for machine, answer in answers.items():
        if isinstance(answer, ImportError):
            raise ValueError(f"{machine} cannot run this job ({answer}). {advice}")
        if isinstance(answer, str) and answer != __version__:
            raise ValueError(f"{machine} has knn_numba {answer}. {advice}")


@contextmanager
def _in_plain_words() -> Iterator[None]:
    try:
        yield
    except KilledWorker as error:
        raise ChildProcessError(
            "Every worker that took up one of the tasks died. Their logs say why; "
            "the model may not fit in their memory."
        ) from error
    except (CancelledError, CommClosedError) as error:
        raise ConnectionError("The scheduler was lost, or it ended the job.") from error
