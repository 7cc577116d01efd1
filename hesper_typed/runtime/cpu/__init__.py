"""The CPU backend: graphs compiled to lists of NumPy and BLAS calls, in `float32`."""
