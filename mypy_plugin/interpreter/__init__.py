"""An abstract interpreter over mypy's tree. It follows values, and the rules judge them."""
