"""Pretrained architectures."""
