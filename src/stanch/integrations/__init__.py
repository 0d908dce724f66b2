"""Thin entry points for code, tests, servers and notebooks."""
