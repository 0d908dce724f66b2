"""How to start this same Python as a direct child."""

import os
import sys


def command_and_environment() -> tuple[str, dict[str, str]]:
    """In a virtual environment on Windows, `sys.executable` is a launcher, whose child is the real process."""
    base = getattr(sys, "_base_executable", sys.executable)
    if sys.platform == "win32" and os.path.normcase(base) != os.path.normcase(sys.executable):
        return base, {"__PYVENV_LAUNCHER__": sys.executable}
    return sys.executable, {}
