"""Tell code that someone wrote from code that the program made, whose names may come from its data."""

from stanch.model import paths

GENERATED = "<generated>"

_PROMPTS = ("<stdin>", "<stdin-", "<console>", "<python-input-", "<ipython-input-", "<timed ", "<magic-", "<command-")
_NOTEBOOK_CELLS = ("ipykernel", "ipython-input-", "__marimo__cell_")
_UNNAMED = frozenset(f"<{kind}>" for kind in ("module", "lambda", "genexpr", "listcomp", "setcomp", "dictcomp"))


def is_typed_in(file: str) -> bool:
    """Tell whether this is the name that a prompt or a notebook gives to its input, which is in no file."""
    return file.startswith(_PROMPTS) or any(mark in file for mark in _NOTEBOOK_CELLS)


def is_installed(file: str) -> bool:
    """A library's source may be frozen, compiled or in an archive, so that it cannot be read."""
    return file.startswith("<frozen ") or (not file.startswith("<") and paths.is_library(file))


def mentions(source: bytes, name: str) -> bool:
    """The compiler makes the names of unnamed code, and puts a class's name before its private ones."""
    private = name.startswith("_") and not name.endswith("__") and name[1:].partition("__")
    parts = (private[0], private[2]) if private else (name,)
    return name in _UNNAMED or all(part.encode(errors="replace") in source for part in parts)
