"""A frame's line of source, without its strings and comments, which may hold secrets."""

import re
import sys
import tokenize
from collections.abc import Callable, Iterator
from pathlib import Path

_FRAME = re.compile(r"(?:→ )?([\w./-]+\.py):(\d{1,7}) ")
_LONGEST_LINE = 160
_ANY_STRING = '"…"'
_CODE = (tokenize.NAME, tokenize.NUMBER, tokenize.OP)


def source_line(frame: str) -> str | None:
    """Read it from the files here."""
    match = _FRAME.match(frame)
    if not match or match[1].startswith("/") or ".." in match[1] or not int(match[2]):
        return None
    for folder in (".", *sys.path):
        try:
            with tokenize.open(Path(folder, match[1])) as source:
                return "".join(_pieces(source.readline, int(match[2]))).strip()[:_LONGEST_LINE]
        except (OSError, SyntaxError, ValueError, tokenize.TokenError):
            continue
    return None


def _pieces(readline: Callable[[], str], number: int) -> Iterator[str]:
    """The file is read from its start, since a line may lie inside a string."""
    column = 0
    for text, start, end in _tokens(readline):
        if start[0] > number:
            return
        if end[0] >= number:
            yield " " * (start[1] - column if start[0] == number else 0) + text
            column = end[1]


def _tokens(readline: Callable[[], str]) -> Iterator[tuple[str, tuple[int, int], tuple[int, int]]]:
    """From 3.12 a formatted string comes in parts, which may nest. It is given as one token."""
    starts = []
    for token in tokenize.generate_tokens(readline):
        kind = tokenize.tok_name[token.type]
        if kind.endswith("STRING_START"):
            starts.append(token.start)
        elif kind.endswith("STRING_END"):
            start = starts.pop()
            if not starts:
                yield _ANY_STRING, start, token.end
        elif token.type == tokenize.ERRORTOKEN and token.string.strip():
            return  # What follows a stray quote would pass for code.
        elif not starts and token.type in (tokenize.STRING, *_CODE):
            yield token.string if token.type in _CODE else _ANY_STRING, token.start, token.end
