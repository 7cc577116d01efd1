"""The oracle: what each primitive means, in NumPy and with sums in `float64`."""
