"""The WebGPU backend, on wgpu."""
