"""From a query's neighbours to its prediction. Every estimator, tuning and Dask come this way.

1. `polls` searches for the k nearest and one more. If that one ties with the k-th, the tie may go
   on, and `ties` searches for the rest of it. `cells` counts equal rows without visiting them.
2. `pools` joins the rows of each tie, by the exact `sums` that make their order irrelevant.
3. `vote` weighs the pools by distance and by `class_weight`, and `ballots` counts them.

With ``ties="first"``, and within a radius, no rows are joined: each is a pool of its own.
`intervals` calibrates a regressor by polling its own training rows.
"""
