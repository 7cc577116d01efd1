"""Control flow: the transfer function of each kind of statement and expression."""
