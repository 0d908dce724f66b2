"""Compare the trials of `check`."""
