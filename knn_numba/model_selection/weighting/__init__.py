"""Learning how much each column should count in a distance.

`columns` holds the learned weights and applies them. `loss` scores a differentiable form of the kNN
vote, and gives its gradient, which `descent` follows. `methods` lists the kinds of weighting that
can be learned. `choice` keeps the method that does best on held-out rows, and drops useless
columns. `transformer` is the estimator.

The bits depend on neither the threads nor the machine. Only the exact search runs on several
threads, every sum has a fixed order, and nothing calls BLAS or the C library's ``exp``.
"""
