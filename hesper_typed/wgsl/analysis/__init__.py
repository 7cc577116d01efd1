"""Analyses and rewrites of the WGSL of users' shaders.

All but `screening` load the parser and its syntax tree. What every program imports should
therefore import them only when a shader needs them.
"""
