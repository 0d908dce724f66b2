"""Take a ledger for each request on standard input. It runs as a process of its own."""

import marshal
import sys
from contextlib import suppress
from typing import Any

from stanch.ledger import accounts
from stanch.ledger.blocks import TooLargeError
from stanch.model.debug import describe_failure
from stanch.model.ledger import NO_RIGHT, Census


def _answer(image_pid: int, live_pid: int, live_smaps: str, census_file: str | None) -> tuple[Any, str | None]:
    try:
        census = None
        if census_file:
            with open(census_file, "rb") as file:
                census = Census(*marshal.loads(file.read()))
        weights, rows = accounts.take(image_pid, live_pid, live_smaps, census)
    except PermissionError:
        return None, NO_RIGHT
    except TooLargeError as error:
        return None, str(error)
    except (ProcessLookupError, FileNotFoundError):
        return None, "the process ended first, or this system does not show its memory"
    except Exception as error:
        return None, describe_failure(error, "reading the process's memory")
    return (weights and tuple(weights), [tuple(row) for row in rows]), None


if __name__ == "__main__":
    with suppress(EOFError):
        while True:
            sys.stdout.buffer.write(marshal.dumps(_answer(*marshal.load(sys.stdin.buffer))))
            sys.stdout.buffer.flush()
