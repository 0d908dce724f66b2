"""A process in a container has other ids, and other files, than the ones that stanch sees."""

import contextlib
import os
import sys
from pathlib import Path

import psutil


def status(pid: int) -> dict[str, str]:
    lines = Path(f"/proc/{pid}/status").read_text(errors="replace").split("\n")
    return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}


def inner_pid(pid: int) -> int:
    """Return the id that the process knows itself by."""
    try:
        return int(status(pid)["NSpid"].split()[-1])
    except (OSError, KeyError):
        return pid


def outer_pid(parent: int, inner: int) -> int | None:
    """Return stanch's id for the child that `parent` knows as `inner`."""
    with contextlib.suppress(psutil.Error):
        return next((child.pid for child in psutil.Process(parent).children() if inner_pid(child.pid) == inner), None)
    return None


def root(pid: int) -> str:
    """Return what to put before one of the process's paths to reach the file from here: mostly nothing."""
    with contextlib.suppress(OSError):
        if view(pid) != view(os.getpid()):
            return f"/proc/{pid}/root"
    return ""


def view(pid: int) -> tuple[int, ...]:
    """Return a value that is the same for processes that see the same files."""
    try:
        folder = os.stat(f"/proc/{pid}/root")
        return folder.st_dev, folder.st_ino, os.stat(f"/proc/{pid}/ns/mnt").st_ino
    except FileNotFoundError:  # The system has no namespaces to show.
        return ()


def user(pid: int) -> int:
    """Return the user as whom the process opens files."""
    if sys.platform == "win32":
        return 0
    with contextlib.suppress(psutil.Error, OSError):
        return psutil.Process(pid).uids().effective
    return os.geteuid()
