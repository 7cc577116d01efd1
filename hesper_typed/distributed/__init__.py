"""Data-parallel training on Ray."""
