"""The ties to mypy: a hook for each file, its cache, and the other files of a build."""
