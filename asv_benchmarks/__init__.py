"""Benchmarks: ``benchmarks/`` is the asv suite, and ``side_by_side/`` races other libraries.

Both time the ``jobs``, on inputs from ``workloads``, ``datasets``, ``kinds``, ``hard_inputs`` and
``cliffs``. ``check`` has asv compare two commits, and ``publishing`` is a plugin for asv's site.
"""

import os

CASES_VARIABLE = "KNN_NUMBA_BENCH_CASES"  # It names the cases of the race that asv is to time.

# A warm-up must reach the kernels, however small it is. Only ``first_result`` undoes this.
os.environ["KNN_NUMBA_ALWAYS_COMPILE"] = "1"
