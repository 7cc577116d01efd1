"""`Module`: finding its tensors, loading its state dict, and its summary."""
