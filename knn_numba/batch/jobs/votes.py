"""Who votes on a table's queries. ``predict``, ``evaluate`` and `TableModel` all ask here.

A query is *uninformed* if no row is nearer to it than another: it has no features, or its text
shares no trigram with any row. All the rows that it may have then vote, with equal parts.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from knn_numba.model_selection.sweep import Voter
from knn_numba.neighbors import KNeighborsRegressor
from knn_numba.neighbors.fitted import FittedRows, IndexParams
from knn_numba.runtime.arrays import Array
from knn_numba.search.request import Neighbors, Request, no_neighbors
from knn_numba.voting.ballots import Ballots
from knn_numba.voting.intervals import Margins
from knn_numba.voting.polls import whole_poll
from knn_numba.voting.vote import Vote

_ONE_POINT = IndexParams("euclidean", 2, None, "brute", 30)


class Votes(NamedTuple):
    """The ballots of some queries. Those that a filter left without any row have none."""

    nearest: Neighbors  # Only padding, for an uninformed query.
    ballots: list[Ballots]
    places: Array  # Each query's position among all the ballots, or -1.
    n_uninformed: int

    @property
    def has_voters(self) -> Array:
        return self.places >= 0

    def counted(self, count: Callable[[Ballots], Array]) -> Array:
        """Return what ``count`` makes of the ballots, for each query that has voters."""
        if not self.n_uninformed:
            return count(self.ballots[0])
        return np.concatenate(list(map(count, self.ballots)))[self.places[self.has_voters]]


def take_votes(
    fitted: FittedRows, vote: Vote, request: Request, is_blank: Array, reach: float | None
) -> Votes:
    """Poll the rows within ``reach`` of each query, except for those that are blank."""
    request, ballots = within(request, reach), []
    places, asked = np.full(len(is_blank), -1), np.flatnonzero(~is_blank)
    if len(asked) == len(places):
        poll = whole_poll(fitted, request, vote, leave_out=False)
        nearest = poll.nearest
    else:
        nearest = no_neighbors(request)
        if len(asked):
            poll = whole_poll(fitted, request.of_queries(asked), vote, leave_out=False)
            nearest.distances[asked], nearest.rows[asked] = poll.nearest
    if len(answered := asked[poll.has_voters] if len(asked) else asked):
        places[answered] = np.arange(len(answered))
        ballots.append(poll.without_unanswered().ballots(vote))
    if len(rest := np.flatnonzero(is_blank if reach is None else places < 0)):
        overall, own = _overall(fitted, request.of_queries(rest), vote)
        places[rest] = np.where(own < 0, -1, own + len(answered))
        ballots += overall
    return Votes(nearest, ballots, places, int(np.count_nonzero(places >= len(answered))))


def interval_ends(voter: Voter, coverage: float) -> Callable[[Ballots], Array]:
    """Return the function that gives a low and a high end for each query of some ballots."""
    if not isinstance(voter, KNeighborsRegressor):
        raise ValueError("An interval needs an amount, but this model predicts classes.")
    return partial(_ends, voter._margins(coverage))


def _ends(margins: Margins, ballots: Ballots) -> Array:
    means = ballots.predictions()
    return np.stack(margins.around(means, ballots.spreads(means)), axis=1)


def within(request: Request, reach: float | None) -> Request:
    """Limit a request to the rows within ``reach``, if there is a limit."""
    if reach is None:
        return request
    return request._replace(radii=np.full(len(request.queries), reach))


def _overall(fitted: FittedRows, request: Request, vote: Vote) -> tuple[list[Ballots], Array]:
    """Let all eligible rows vote, by putting them at one point with the queries and sharing ties.

    Returns the ballots, and each query's position among them. Queries with equal filters share one.
    """
    n_rows, eligible = fitted.segments.n_rows, request.eligible
    level = fitted.derived(
        "at one point",
        lambda: FittedRows(np.zeros((n_rows, 1)), _ONE_POINT, "cpu", request.n_threads),
    )
    wishes = eligible.ranges if eligible.keys.size else np.zeros(len(request.queries))
    _, firsts, kinds = np.unique(wishes, return_index=True, return_inverse=True, axis=0)
    request = request.of_queries(firsts)._replace(
        queries=np.zeros((len(firsts), 1)), k=1, radii=None
    )
    vote = vote._replace(weights="uniform", ties="share")
    poll = whole_poll(level, request, vote, leave_out=False)
    positions = np.where(poll.has_voters, np.cumsum(poll.has_voters) - 1, -1)
    ballots = [poll.without_unanswered().ballots(vote)] if poll.has_voters.any() else []
    return ballots, positions[kinds.ravel()]
