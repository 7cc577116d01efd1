"""Runs users' shaders on tensors."""
