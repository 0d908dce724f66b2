"""The exit statuses that scripts rely on."""

import argparse
from collections.abc import Collection
from typing import get_args

from stanch.model.diagnosis import Diagnosis, Verdict

FOUND = 1
"""What was looked for is there. No failure of stanch's own gives this."""
ERROR = 2
UNDECIDED = 3


def kinds(text: str) -> list[str]:
    """Read the value of `--fail-on`."""
    names = [name.strip().lower() for name in text.split(",")]
    for name in names:
        if name not in get_args(Verdict):
            raise argparse.ArgumentTypeError(f"{name!r} is no verdict. Choose from {', '.join(get_args(Verdict))}")
    return names


def exit_status(diagnosis: Diagnosis, fail_on: Collection[str]) -> int:
    """Return what `--fail-on` asks for."""
    return FOUND if diagnosis.verdict in fail_on else 0
