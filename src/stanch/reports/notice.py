"""Say one line while the program runs, without breaking a line of the program's."""

import contextlib
import os
import stat
import sys

from stanch.model.diagnosis import ALARMS, Diagnosis
from stanch.reports import words

# Make room below, push the cursor's line down, write above it, and put the cursor back where it was on that line.
_ABOVE_CURSOR = "\x1bD\x1b[A\x1b7\x1b[L\r{}\x1b8\x1b[B"


def announce(diagnosis: Diagnosis) -> bool:
    """Return whether it was said. In a log file, it waits for the program to end its line."""
    line = f"stanch: that alarm is withdrawn. The growth has ended, and the verdict is now {diagnosis.verdict}."
    if diagnosis.verdict in ALARMS:
        finding = diagnosis.findings[0]
        holder = f", held by {finding.holder}" if finding.holder else ""
        line = words.printable(f"stanch: {diagnosis.verdict.upper()} {words.amount(finding)}{holder}")
    with contextlib.suppress(OSError):
        descriptor = sys.stderr.fileno()
        if os.isatty(descriptor) and os.environ.get("TERM", "dumb") != "dumb":
            line = _ABOVE_CURSOR.format(line[: (os.get_terminal_size(descriptor).columns or 80) - 1])
        elif _is_mid_line(descriptor):
            return False
        else:
            line += "\n"
        os.write(descriptor, line.encode(sys.stderr.encoding, "backslashreplace"))
    return True


def _is_mid_line(descriptor: int) -> bool:
    status = os.fstat(descriptor)
    if not stat.S_ISREG(status.st_mode) or not status.st_size or sys.platform != "linux":
        return False
    with open(f"/proc/self/fd/{descriptor}", "rb") as log:
        log.seek(-1, os.SEEK_END)
        return log.read(1) != b"\n"
