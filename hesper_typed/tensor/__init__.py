"""`Tensor` and the array functions."""
