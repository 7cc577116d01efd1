"""Hand-tuned WGSL templates, read by `hesper_typed.lowering`."""
