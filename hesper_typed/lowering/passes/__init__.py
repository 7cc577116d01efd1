"""Passes from a graph to fusion groups. None of them writes WGSL."""
