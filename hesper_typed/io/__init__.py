"""Weight files: safetensors, `.npz` and GGUF."""

from hesper_typed.io.files import load, load_metadata, save

__all__ = ["load", "load_metadata", "save"]
