"""What the planner remembers between searches: what is built, and what going without has cost.

Nobody knows at ``fit`` how many queries will come. So whatever is costly to build waits until the
time lost for want of it equals its price. If the estimates are right, no series of searches then
takes more than twice as long as it would with hindsight. This is the ski rental rule.

A choice that was made for some queries may not suit later ones, so none is final. `reopen` starts
its account again, and the choice is reviewed when that has been paid anew.

A ledger affects only speed, so threads may race to update it.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from knn_numba.runtime.threads import Once
from knn_numba.search.plan.steps import Plan, Step

Built = TypeVar("Built")

_LONGEST_WAIT = 16  # However often a review has changed nothing, it costs this many prices at most.


class Ledger:
    def __init__(self) -> None:
        self._built: dict[object, Once[Any]] = {}
        self._losses: dict[object, float] = {}
        self._waits: dict[object, int] = {}  # How many times its price an account must reach.
        # The latest plan is kept with a key, which holds what the planner read from the request.
        # A request with the same key reuses the plan, unless this ledger has changed meanwhile.
        self.last_plan: tuple[object, Plan] | None = None
        self.last_step = ""
        # Until kernels have answered a kind of request, NumPy may take the small ones. The kinds
        # are the values of `Request.is_filtered`, since a filter has kernels of its own.
        self.has_run_kernels: set[bool] = set()

    def get(self, name: object, build: Callable[[], Built]) -> Built:
        """Return what is kept under this name, building it once however many threads ask."""
        if once := self._built.get(name):
            return once.value  # type: ignore[return-value]
        built: Built = self._built.setdefault(name, Once()).get(build)
        self.last_plan = None
        return built

    def has(self, name: object) -> bool:
        return bool(self._built.get(name))

    def peek(self, name: object) -> Any:
        """Return what is kept under this name, or None if nothing is."""
        once = self._built.get(name)
        return None if once is None else once.value

    def put(self, name: object, value: object) -> None:
        """Keep a value in place of any that has this name."""
        (once := Once[object]()).get(lambda: value)
        self._built[name], self.last_plan = once, None

    def drop(self, name: object) -> None:
        """Forget what is kept under this name, and what it was paid for with."""
        self._built.pop(name, None)
        self.last_plan = None
        self.reopen(name)

    def loss(self, account: object) -> float:
        return self._losses.get(account, 0.0)

    def charge(self, account: object, seconds: float, price: float) -> bool:
        """Add the seconds lost, or take off those gained, and say whether the price is reached.

        An account stays between 0 and the price, so that old searches cannot outweigh new ones.
        """
        price *= self._waits.get(account, 1)
        self._losses[account] = loss = min(max(self.loss(account) + seconds, 0.0), price)
        return loss >= price

    def reopen(self, account: object, *, for_longer: bool = False) -> None:
        """Start an account again from 0. ``for_longer`` quadruples what it must reach."""
        self._losses.pop(account, None)
        wait = self._waits.pop(account, 1)
        if for_longer:
            self._waits[account] = min(4 * wait, _LONGEST_WAIT)

    def affords(self, step: Step, n_queries: int) -> bool:
        """Charge some queries to each of a step's prices in turn, and say whether all are paid."""
        return all(
            (PROCESS if is_shared else self).charge(account, n_queries * saving, seconds)
            for account, seconds, saving, is_shared in step.prices
        )

    def progress(self, step: Step) -> tuple[float, float]:
        """Return the loss so far, and what it must reach, of a step's first unpaid price."""
        for account, seconds, _, is_shared in step.prices:
            own = PROCESS if is_shared else self
            loss, price = own.loss(account), seconds * own._waits.get(account, 1)
            if loss < price:
                break
        return loss, price


PROCESS = Ledger()  # This has what a process pays for once: compiling, and starting a GPU.
