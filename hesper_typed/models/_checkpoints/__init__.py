"""Readers of published checkpoints: Hugging Face folders and GGUF files."""
