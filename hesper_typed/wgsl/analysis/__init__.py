"""Analyses and rewrites of WGSL that a user wrote."""
