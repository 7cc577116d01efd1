"""The array functions, by family. `hesper_typed.tensor` exports them."""
