"""What every kernel stands on: compilation and its cache, threads, and SIMD."""
