"""Reads what can be told from mypy's tree without following the flow."""
