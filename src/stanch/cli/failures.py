"""What the user is told when stanch itself fails."""

import contextlib
import os
import sys
from collections.abc import Iterator

from stanch.model import debug
from stanch.reports.words import printable


def say(text: str) -> None:
    with contextlib.suppress(OSError, ValueError):  # The terminal has gone.
        if sys.stderr:
            print(f"stanch: {printable(text)}", file=sys.stderr)


def own_up(error: BaseException, cost: str) -> None:
    what = debug.describe_failure(error, "this is a bug: stanch")
    say(f"{what}. {cost} {debug.VARIABLE}=FILE logs more.")


@contextlib.contextmanager
def survived(cost: str) -> Iterator[None]:
    """Go on after any failure inside, and say what it cost."""
    try:
        yield
    except (Exception, SystemExit) as error:
        own_up(error, cost)


def drop_unwritable_output() -> None:
    """Python exits with 120 if it cannot flush these."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
