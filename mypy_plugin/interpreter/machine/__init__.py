"""The abstract machine: its frames, their state, and the diagnostics that they collect."""
