"""The Python that runs the trials: stanch's own, or that of another environment, which needs no stanch."""

import ast
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from stanch.model import interpreter, wire
from stanch.model.errors import StanchError

_OLDEST = (3, 10)  # As for the probe.
_ANSWER_SECONDS = 30.0  # A Python starts in well under a second, even on a busy machine.
_MARK = "stanch:"  # Start-up hooks may print too.
# Any version of Python must be able to answer, and without an import that a file in the working folder could shadow.
_QUESTION = (
    f"import sys; print('\\n{_MARK}' + repr((getattr(getattr(sys, 'implementation', 0), 'name', 'cpython'),"
    " sys.version_info[:2], sys.executable, getattr(sys, '_base_executable', sys.executable),"
    " [entry for entry in sys.path if entry])).encode('ascii', 'backslashreplace').decode())"
)


@dataclass(frozen=True)
class Python:
    command: str
    environment: dict[str, str]
    """What the command needs beyond stanch's own environment."""
    import_path: list[str]
    """Without the folder of the script."""


def own() -> Python:
    return Python(*interpreter.command_and_environment(), sys.path[1:])


def at(path: Path) -> Python:
    """`path` is an interpreter, a command on PATH, or an environment's folder."""
    places = (
        [path / "bin" / "python", path / "Scripts" / "python.exe", path / "python.exe"] if path.is_dir() else [path]
    )
    # Links are not followed: an environment's Python is a link to one that knows nothing of the environment.
    command = next(filter(None, map(shutil.which, [*(str(place.absolute()) for place in places), str(path)])), None)
    if command is None:
        raise StanchError(f"{path} is not a Python interpreter, or an environment that has one")
    environment = {name: value for name, value in os.environ.items() if name != wire.ADDRESS_VARIABLE}
    try:
        output = subprocess.run(
            [command, "-c", _QUESTION],
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_ANSWER_SECONDS,
        ).stdout.decode(errors="replace")
        answer = output.rpartition("\n" + _MARK)[2].partition("\n")[0].strip()
        implementation, version, executable, base, import_path = ast.literal_eval(answer)
    except (OSError, subprocess.TimeoutExpired, SyntaxError, ValueError, TypeError):
        raise StanchError(f"{path} did not run as a Python interpreter") from None
    if implementation != "cpython" or version < _OLDEST:
        found = "{} {}.{}".format(implementation, *version)
        raise StanchError("{} is {}, and trials need CPython {}.{} or later".format(path, found, *_OLDEST))
    # Elsewhere the command is kept, since it may be a script that sets the environment up.
    direct = interpreter.without_launcher(executable, base) if sys.platform == "win32" else (command, {})
    return Python(*direct, import_path)
