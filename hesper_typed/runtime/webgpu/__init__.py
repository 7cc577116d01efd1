"""The device protocol on wgpu."""
