"""How to start a Python as a direct child."""

import os
import sys


def command_and_environment() -> tuple[str, dict[str, str]]:
    """Return how to start this same Python."""
    return without_launcher(sys.executable, getattr(sys, "_base_executable", sys.executable))


def without_launcher(executable: str, base: str) -> tuple[str, dict[str, str]]:
    """In a virtual environment on Windows, `sys.executable` is a launcher, whose child is the real process."""
    if sys.platform == "win32" and os.path.normcase(base) != os.path.normcase(executable):
        return base, {"__PYVENV_LAUNCHER__": executable}
    return executable, {}
