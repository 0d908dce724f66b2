"""Turn what the user typed into a command, and refuse one that cannot start."""

import os
import shutil
import sys
import warnings
from dataclasses import dataclass
from pathlib import Path

from stanch.model.errors import StanchError


@dataclass(frozen=True)
class Target:
    name: str
    command: list[str]


def resolve(words: list[str]) -> Target:
    first, *rest = words
    if first == "-m":
        if not rest:
            raise StanchError("-m needs the name of a module")
        return Target(rest[0], [sys.executable, *words])
    path = Path(first)
    is_script = path.suffix in (".py", ".pyw")
    # The commands of stanch's own environment count also when that is not activated.
    search = os.pathsep.join([os.environ.get("PATH", os.defpath), os.path.dirname(sys.executable)])
    if not is_script and (executable := shutil.which(first, path=search)):
        return Target(path.name, [executable, *rest])
    if not path.exists():
        raise StanchError(f"{first}: no such {'file' if is_script else 'file or command'}")
    if path.is_file() and is_script:
        check_syntax(path)
    return Target(path.name, [sys.executable, *words])


def check_syntax(script: Path) -> None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # The program prints these itself.
            compile(script.read_bytes(), str(script), "exec", dont_inherit=True)
    except OSError as error:
        raise StanchError(f"cannot read {script}: {error.strerror}") from None
    except SyntaxError as error:
        raise StanchError(f"{script}:{error.lineno or 1}: syntax error: {error.msg}") from None
    except ValueError as error:
        raise StanchError(f"{script}: not Python source: {error}") from None
