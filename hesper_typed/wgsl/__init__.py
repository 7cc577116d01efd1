"""WGSL as data: typed expressions and statements to write it, and a parser to read it."""
