"""Lowering's intermediate representation, and the target that it is lowered for."""
