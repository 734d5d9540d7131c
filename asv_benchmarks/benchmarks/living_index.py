"""Filters, and adding and removing rows, on random data."""

from functools import partial

from asv_benchmarks.benchmarks.harness import TimedJob
from asv_benchmarks.jobs import living_index
from asv_benchmarks.workloads import embeddings, events, flat, gaussian, hashed


class Filter(TimedJob):
    params = living_index.FILTERS
    param_names = ("where",)

    def job(self, name):
        return living_index.first_filtered(flat(50_000, 128, 3_000), name, algorithm="brute")


_AWKWARD = {  # The rows on which each filter is hardest to serve.
    "other_region": partial(gaussian, 50_000, 2, 10_000),
    "earlier": partial(events, 50_000, 10_000),
    "same": partial(gaussian, 50_000, 2, 10_000),
    "same_twice": partial(gaussian, 50_000, 2, 10_000),
    "groups_of_ten": partial(hashed, 10_000, 1_000),
}


class AwkwardFilter(TimedJob):
    params = tuple(_AWKWARD)
    param_names = ("where",)

    def job(self, name):
        return living_index.fit_and_filter(_AWKWARD[name](), name)


class FewQueriesInEachGroup(TimedJob):
    def job(self):
        return living_index.first_filtered(embeddings(20_000, 384, 2_000), "same")


class Changes(TimedJob):
    params = ("appends", "first_after_changes")
    param_names = ("job",)

    def job(self, name):
        return getattr(living_index, name)(flat(25_000, 128, 3_000), 200)
