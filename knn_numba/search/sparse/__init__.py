"""Search among sparse rows, by an inverted index.

``bounds`` turns the columns that two rows share into a lower bound on their distance. ``postings``
lays the rows out by column, ``scan`` bounds every row for a query and measures those that may
belong, and ``index`` shares out the queries. ``docs/internals/proofs.md`` has the proof.
"""
