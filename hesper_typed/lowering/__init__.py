"""Turns a graph into fused kernels, as WGSL text with costs. Needs no device."""
