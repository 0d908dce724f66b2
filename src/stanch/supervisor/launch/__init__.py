"""Start a program, and stand in for it towards its caller."""
