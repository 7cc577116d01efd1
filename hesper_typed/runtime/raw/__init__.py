"""The raw buffers and shaders of `hesper_typed.gpu`, which bypass the lazy graph."""
