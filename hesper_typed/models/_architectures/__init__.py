"""The model families, and the layers that they share."""
