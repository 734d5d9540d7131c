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
from knn_numba.voting.polls import Poll, polls, whole_poll
from knn_numba.voting.vote import Vote

_ONE_POINT = IndexParams("euclidean", 2, None, "brute", 30)


class Votes(NamedTuple):
    """The ballots of some queries. Those that a filter left without any row have none."""

    request: Request
    asked: Array  # The queries that were searched for, which ``polls`` divide among them.
    polls: list[Poll]
    ballots: list[Ballots]
    places: Array  # Each query's position among all the ballots, or -1.
    n_uninformed: int

    @property
    def has_voters(self) -> Array:
        return self.places >= 0

    def nearest(self) -> Neighbors:
        """Return each query's neighbours, which for an uninformed query are only padding."""
        nearest: Neighbors = no_neighbors(self.request)
        for poll in self.polls:
            own = self.asked[poll.span]
            nearest.distances[own], nearest.rows[own] = poll.nearest
        return nearest

    def counted(self, count: Callable[[Ballots], Array]) -> Array:
        """Return what ``count`` makes of the ballots, for each query that has voters."""
        counts = list(map(count, self.ballots))
        joined = counts[0] if len(counts) == 1 else np.concatenate(counts)
        return joined[self.places[self.has_voters]] if self.n_uninformed else joined


def take_votes(
    fitted: FittedRows, vote: Vote, request: Request, is_blank: Array, reach: float | None
) -> Votes:
    """Poll the rows within ``reach`` of each query, except for those that are blank."""
    request, asked = within(request, reach), np.flatnonzero(~is_blank)
    searched = request.of_queries(asked) if is_blank.any() else request
    found = list(polls(fitted, searched, vote, leave_out=False)) if len(asked) else []
    places, ballots, n_answered = np.full(len(is_blank), -1), [], 0
    for poll in found:
        if len(answered := asked[poll.span][poll.has_voters]):
            places[answered] = n_answered + np.arange(len(answered))
            n_answered += len(answered)
            ballots.append(poll.without_unanswered().ballots(vote))
    if len(rest := np.flatnonzero(is_blank if reach is None else places < 0)):
        overall, own = _overall(fitted, request.of_queries(rest), vote)
        places[rest] = np.where(own < 0, -1, own + n_answered)
        ballots += overall
    n_uninformed = int(np.count_nonzero(places >= n_answered))
    return Votes(request, asked, found, ballots, places, n_uninformed)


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
    at_the_point = np.zeros((len(firsts), 1))
    request = request.of_queries(firsts)._replace(queries=at_the_point, k=1, radii=None)
    vote = vote._replace(weights="uniform", ties="share")
    poll = whole_poll(level, request, vote, leave_out=False)
    positions = np.where(poll.has_voters, np.cumsum(poll.has_voters) - 1, -1)
    ballots = [poll.without_unanswered().ballots(vote)] if poll.has_voters.any() else []
    return ballots, positions[kinds.ravel()]
