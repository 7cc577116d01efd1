"""Runs graphs: on a wgpu device, or on the NumPy reference executor."""
