"""The `hesper` command."""
