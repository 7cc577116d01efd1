"""Transformations of functions, and the `Module` base whose state they walk."""
