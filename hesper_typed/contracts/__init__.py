"""Run-time checks of annotations."""
