"""Runs executables on any `ComputeDevice`: pooled memory, replay and deferred errors."""
