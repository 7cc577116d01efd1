"""Sizes, dtypes, shape strings and one rule per operation, shared by mypy and the runtime."""
