"""Models: what a call gives, where the function has neither a shape rule nor a body to read."""
