"""The memory limit that a process will run into: its cgroup's or the machine's."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import psutil

_CGROUPS = Path("/sys/fs/cgroup")


@dataclass(frozen=True)
class _Files:
    limit: str
    usage: str
    events: str
    reclaimable: tuple[str, ...]


_VERSION_1 = _Files(
    "memory.limit_in_bytes", "memory.usage_in_bytes", "memory.oom_control", ("total_inactive_file", "total_active_file")
)
_VERSION_2 = _Files("memory.max", "memory.current", "memory.events", ("inactive_file", "active_file"))


class Limit:
    def __init__(self, pid: int, proc: Path = Path("/proc"), cgroups: Path = _CGROUPS) -> None:
        self.bytes: int = _machine("total") or 0
        self.source: Literal["cgroup", "machine"] | None = "machine" if self.bytes else None
        self._folder: Path | None = None
        self._files = _VERSION_2
        self._events = proc / "vmstat"
        for folder, files in _memory_cgroups(proc / str(pid) / "cgroup", cgroups):
            limit = _read(folder / files.limit).strip()
            if limit.isdigit() and int(limit) < self.bytes:
                self.bytes, self.source, self._folder, self._files = int(limit), "cgroup", folder, files
        if self._folder:
            self._events = self._folder / self._files.events

    def headroom_bytes(self) -> int | None:
        available = _machine("available")
        usage = _read(self._folder / self._files.usage).strip() if self._folder else ""
        if not self._folder or not usage.isdigit():
            return available
        counters = _counters(self._folder / "memory.stat")
        headroom = self.bytes - int(usage) + sum(counters.get(name, 0) for name in self._files.reclaimable)
        return min(headroom, available or headroom)

    def kills(self) -> int:
        """Return how many processes have been killed for running into this limit."""
        return _counters(self._events).get("oom_kill", 0)


def _machine(name: str) -> int | None:
    try:
        return int(getattr(psutil.virtual_memory(), name))
    except OSError:
        return None


def _memory_cgroups(membership: Path, root: Path) -> list[tuple[Path, _Files]]:
    """Return the process's cgroup and its ancestors. In a container, only the last may be mounted."""
    found = []
    for line in _read(membership).splitlines():
        _, controllers, name = line.split(":", 2)
        if controllers == "" or "memory" in controllers.split(","):
            mount, files = (root / "memory", _VERSION_1) if controllers else (root, _VERSION_2)
            path = Path(name.lstrip("/"))
            found += [(mount / folder, files) for folder in (path, *path.parents)]
    return found


def _counters(path: Path) -> dict[str, int]:
    return {name: int(value) for name, value in map(str.split, _read(path).splitlines())}


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
