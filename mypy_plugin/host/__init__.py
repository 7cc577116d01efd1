"""Integration with mypy's build: the per-file hook, the cache, and reparsing."""
