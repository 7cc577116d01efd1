"""Passes over the interpreter's results for a file."""
