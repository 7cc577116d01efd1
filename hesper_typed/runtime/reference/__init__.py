"""The NumPy executor, which defines what each primitive means."""
