"""An abstract interpreter over mypy's syntax tree, which applies the shape rules."""
