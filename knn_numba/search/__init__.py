"""Finding neighbours: a metric, a way to visit rows, and a collector.

``index`` is the interface and ``choose`` the only module that knows every implementation:
``brute``, ``kd_tree``, ``cover_tree`` and ``table``. They all offer rows to the collector in
``topk``, which alone decides the order of a result.
"""
