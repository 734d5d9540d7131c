"""What a runner yields to have other rows searched. It is sent their neighbours in return."""

from collections.abc import Callable, Generator, Sequence
from typing import Any, NamedTuple, TypeAlias

from knn_numba.runtime.arrays import Array
from knn_numba.search.plan.planner import Searchable
from knn_numba.search.plan.steps import Plan
from knn_numba.search.request import Answer, Request


class Subsearch(NamedTuple):
    """One search. Its k may be more than the number of rows, and its result is then padded."""

    rows: Searchable
    request: Request
    plan: Plan = ()  # Without one, the planner is asked.
    numbers: Array | int = 0  # What the result is to call each row, or the first row.


class Together(NamedTuple):
    """Searches that threads make and run side by side. The reply is a list."""

    searches: Sequence[Callable[[], Subsearch]]
    n_threads: int


Runner: TypeAlias = Generator[Subsearch | Together, Any, Answer]
