"""`trace` and `profile`: the kernels of a call, with their costs and times."""
