"""What the interpreter knows of values, types and other files. Nothing here reads syntax."""
