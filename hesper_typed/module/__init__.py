"""`Module`, its state dict and its summary."""
