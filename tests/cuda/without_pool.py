"""A pytest plugin for compute-sanitizer, which cannot see an overrun within CuPy's pool."""

import cupy

cupy.cuda.set_allocator(None)
