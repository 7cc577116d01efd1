"""Weight files: safetensors, `.npz` and GGUF. The public names are in `hesper_typed` itself."""
