"""An abstract interpreter over mypy's tree. It follows values; `hesper_typed.shapes` judges them."""
