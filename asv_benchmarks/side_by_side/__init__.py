"""The race against other libraries: ``python -m asv_benchmarks.side_by_side``.

``race`` defines a `Case`, which has contenders, and a `Probe`, which has none, and does the timing.
``catalogue`` gathers them from the module of each feature. For plain searches, ``contenders`` sets
up each library and ``answers`` checks it. ``grid`` races a random sample of ``cells``.
``report`` and ``chart`` present the figures, with what ``machine`` says of the host.
"""
