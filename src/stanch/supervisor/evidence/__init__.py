"""Decide when to look deeper into a process, and collect what that gives."""
