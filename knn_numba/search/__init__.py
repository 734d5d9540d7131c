"""Finding neighbours: a metric, a way to visit rows, and a collector.

What is asked, and who decides how to answer:

``request``     is what a search is asked, and what it answers.
``plan``        chooses the steps of each search and runs them. It alone knows every index.
``costs``       has the estimates of time by which the planner chooses.
``radius``      finds all the rows within a radius, a block of queries at a time.
``hits``        holds the answer to such a request.
``pairwise``    makes the full table of distances.
``checks``      notices distances that overflowed or that a user's function failed to give.

The ways to visit rows:

``brute``       filters every row in low precision, and measures the few that pass.
``direct``      measures every row in float64.
``kd_tree`` and ``cover_tree`` are the trees, and ``tree`` is what they share.
``sparse``      is an inverted index of sparse rows.
``bit_scan``    serves the boolean metrics, and ``nan_scan`` serves ``nan_euclidean``.
``table``       reads distances that are precomputed, or that a Python function gives.
``subsets``     measures only the rows that a query's filter may admit, and ``subset_screen`` fewer.
``numpy_scan``  answers jobs that are too small to repay compiling.
``cuda``        searches on a GPU.

What those share:

``index``       is the interface of an index on the CPU, and runs its blocks of queries on threads.
``embedding``   maps rows to points in their metric's space.
``topk``        is the collector, which keeps each query's k best rows in the order of ``sorting``.
``lists``       are where the collector keeps all the rows within a radius.
``merge``       joins the results of searches among different rows.
"""
