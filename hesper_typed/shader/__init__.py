"""Typed WGSL expressions."""
