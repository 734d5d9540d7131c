"""A plan is a tuple of steps. Each answers what queries it can, and leaves the rest to the next.

``docs/diagnosing.md`` describes every step for users.
"""

import math
from typing import NamedTuple, TypeAlias

# These steps answer no query. They build or learn something that makes a later step faster.
PREPARATIONS = frozenset({"compact", "projection", "optimism"})
# These are ways in which a step may work. Like steps, they can be forbidden by name.
TECHNIQUES = frozenset({"subset_index", "subset_scan"})


class Price(NamedTuple):
    """The cost of building what a step needs. The step waits until going without has cost it."""

    account: object  # The name under which a ledger adds up the cost of going without.
    seconds: float  # What building takes.
    saving: float  # The seconds that the step would save each query.
    is_shared: bool = False  # Whether the whole process has one account, and not each row set.


class Step(NamedTuple):
    name: str
    reason: str  # Why the step is in the plan, in words for the log.
    seconds: float = 0.0  # The estimated time of one query, on the request's threads.
    prices: tuple[Price, ...] = ()
    may_use: frozenset[str] = frozenset()  # The techniques and preparations that it may draw on.
    budget: float = math.inf  # A tree leaves the queries that take it more seconds than this.
    is_forced: bool = False
    inner: "tuple[Step, ...]" = ()  # The plan of the search that it hands on, if that is fixed.


Plan: TypeAlias = tuple[Step, ...]
