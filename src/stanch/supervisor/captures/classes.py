"""Put a method's class before its name, which memray gives alone. `__init__` by itself says little."""

import re
from contextlib import suppress
from functools import cache
from pathlib import Path

_DEFINITION = re.compile(rb"^([ \t]*)(?:async )?(def|class) (\w+)", re.MULTILINE)


@cache
def qualified(file: str, line: int, function: str) -> str:
    """Go by indentation: parsing every file of a deep stack would take seconds."""
    indent = None
    for spaces, keyword, name in reversed(_DEFINITION.findall(b"\n".join(_lines(file)[:line]))):
        if indent is None and keyword == b"def" and name.decode() == function:
            indent = len(spaces)
        elif indent is not None and len(spaces) < indent:
            return f"{name.decode()}.{function}" if keyword == b"class" else function
    return function


@cache
def _lines(file: str) -> list[bytes]:
    with suppress(OSError, ValueError):
        return Path(file).read_bytes().splitlines() if file.endswith(".py") else []
    return []
