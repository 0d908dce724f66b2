"""Turn what the user typed into a command, and refuse one that cannot start."""

import os
import shutil
import sys
import warnings
from dataclasses import dataclass
from pathlib import Path

from stanch.model.errors import StanchError

_TOOL_RECEIPTS = ("uv-receipt.toml", "pipx_metadata.json")


@dataclass(frozen=True)
class Target:
    name: str
    command: list[str]
    python: str | None = None
    """The Python that was chosen for a script or a module."""
    is_module: bool = False


def resolve(words: list[str]) -> Target:
    first, *rest = words
    python = default_python()
    if first == "-m":
        if not rest:
            raise StanchError("-m needs the name of a module")
        return Target(rest[0], [python, *words], python, is_module=True)
    path = Path(first)
    is_script = path.suffix in (".py", ".pyw")
    # The commands of stanch's own environment count also when that is not activated.
    search = os.pathsep.join([os.environ.get("PATH", os.defpath), os.path.dirname(sys.executable)])
    if not is_script and (executable := shutil.which(first, path=search)):
        return Target(path.name, [executable, *rest])
    if not path.exists():
        raise StanchError(f"{first}: no such {'file' if is_script else 'file or command'}")
    if path.is_file() and is_script and python == sys.executable:  # Another Python may have another grammar.
        check_syntax(path)
    return Target(path.name, [python, *words], python)


def default_python() -> str:
    """Return the activated environment's Python. Without one, stanch's own, unless that holds nothing but stanch."""
    on_path = shutil.which("python") or shutil.which("python3")
    if on_path and _is_in(on_path, sys.prefix):
        return sys.executable
    # conda activates its base in every shell, which says nothing about the program.
    conda = os.environ.get("CONDA_PREFIX") if os.environ.get("CONDA_DEFAULT_ENV") != "base" else None
    prefixes = [prefix for prefix in (os.environ.get("VIRTUAL_ENV"), conda) if prefix]
    for prefix in sorted(prefixes, key=lambda prefix: not (on_path and _is_in(on_path, prefix))):
        folders = os.pathsep.join(os.path.join(prefix, folder) for folder in ("bin", "Scripts", ""))
        if python := shutil.which("python", path=folders):
            return sys.executable if _is_in(python, sys.prefix) else python
    is_tool = any(Path(sys.prefix, name).exists() for name in _TOOL_RECEIPTS)
    return on_path if on_path and is_tool else sys.executable


def _is_in(python: str, prefix: str) -> bool:
    """The file itself is not resolved, since a virtual environment's is a link out of it."""
    folder = Path(python).parent.resolve()
    return Path(prefix).resolve() in (folder, folder.parent)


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
    except (RecursionError, MemoryError):
        return  # Too deeply nested to compile from here. The program's own Python will judge it.
