"""Code generation: the WGSL of a fusion group, generated or from a template."""
