"""Brute force on CUDA devices. ``docs/internals/gpu.md`` proves the filters' bounds.

The planner (`search.plan`) decides when a GPU searches, and shares the rows among several GPUs. Its
step "gpu" calls one `CudaIndex`, which visits its rows a tile at a time. A first kernel lists, for
each query, the eligible rows that might beat its k-th best. A second measures those rows by the
metric's own `distance`, and they then enter the query's heap.

``devices``    says which GPUs a ``device`` parameter means. No other module loads without CUDA.
``toolchain``  wraps all that we use of numba-cuda and CuPy, or of Numba's simulator instead.
``memory``     divides the memory budget, and sizes the tiles and the launches.
``collect``    holds each query's list of candidate rows, and its heap of the best so far.
``direct``     lists rows by their float64 distances, and fills tables of distances.
``codes``      rounds rows and queries to int8 or float32.
``scan.cu``    lists rows by their codes. It is CUDA C, since Numba has no tensor-core instruction.
``filters``    picks a metric's filters, and runs ``scan.cu`` for one of them.
``self_test``  checks a filter against ``direct`` before its first use on a GPU.
``index``      cuts the rows into slabs, and runs blocks of queries over them. A query whose list
               overflows falls back to the next filter, and last to ``direct``.

No kernel uses shared memory or a block's barrier. Threads cooperate only in a warp's matrix
product, and through the atomic counter of a list.
"""
