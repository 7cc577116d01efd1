"""Flow-insensitive analyses of mypy's syntax tree."""
