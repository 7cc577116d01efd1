"""Interprocedural analysis: calls, constructors, closures and their summaries."""
