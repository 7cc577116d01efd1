"""The device protocol on wgpu, and the raw buffers and shaders of `hesper_typed.gpu`."""
