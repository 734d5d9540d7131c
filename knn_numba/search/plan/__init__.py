"""Deciding how to search, and doing it. ``docs/architecture.md`` has a diagram.

``steps``     is what a plan is made of: plain data, with a reason and an estimate for each step.
``ledger``    is what is remembered between searches.
``survey``    learns from samples of the rows which kind of index suits them.
``row_set``   holds some rows with their survey and their ledger, and builds their indexes.
``segments``  holds the row sets of a model whose rows come and go.
``devices``   says which GPUs a search may use.
``planner``   turns a row set and a request into a plan, by the estimates in `search.costs`.
``runners``   has a function for each step, which calls an index or asks for further searches.
``execute``   is the one loop that runs plans.
``report``    writes what ran to the log.
"""
