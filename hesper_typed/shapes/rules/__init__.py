"""One rule per operation. Importing this package registers them all in `RULES`."""
