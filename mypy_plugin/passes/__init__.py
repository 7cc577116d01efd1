"""Passes over what the interpreter found in a file."""
