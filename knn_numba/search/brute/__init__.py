"""Brute force by filter and refine. ``docs/internals/proofs.md`` proves the bounds.

The rows are rounded to low-precision *codes*, which give a cheap lower bound on every distance.
Only the rows that this bound cannot rule out are measured in float64. A query's *limit* is the
distance beyond which it may skip rows. `search.plan` decides which of these modules a query meets.

``grid``        centres and scales the rows, and puts a distance in the same units.
``codes``       rounds a row to a few bits and bounds the rounding error.
``pack``        lays the codes out in *panels*, with one row in each SIMD lane.
``tile``        tests six queries against one panel in registers.
``axes``        finds the directions along which the rows mostly vary, if there are few enough.
``projection``  makes short codes on those axes, so that few pairs need their whole codes compared.
``pairs``       lists the pairs of one panel and one block of queries that pass, by either route.
``candidates``  holds the rows that pass the test, and measures those that nothing has ruled out.
``sweep``       says when a list of candidates is tightened, and when its query is given up.
``scan``        is the kernel that runs tiles over a range of panels and collects the candidates.
``state``       owns the arrays of one scan, and calls the kernels on them.
``blocks``      shares the queries among threads.
``parts``       scans one block of queries, and shares the panels among any threads that are left.
``join``        searches the rows among themselves, comparing each pair only once.
``few``         answers a query or two on few rows, in one kernel that needs no setting up.
``duplicates``, ``ties`` and ``clusters`` each handle one kind of data that defeats the bound.
"""
