"""Benchmarks: ``side_by_side`` races other libraries, and ``benchmarks/`` is the asv suite."""
