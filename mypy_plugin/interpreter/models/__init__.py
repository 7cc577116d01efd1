"""Library models: transfer functions for callees with no shape rule and no readable body."""
