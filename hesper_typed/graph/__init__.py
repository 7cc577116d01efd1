"""The lazy graph: its nodes, its primitives and their gradients."""
