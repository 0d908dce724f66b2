"""The meters that can be read from outside a process."""

import os
import sys
import time
from collections import Counter
from pathlib import Path, PurePath

import psutil

from stanch.model import meters

_MAPS_TIME_SHARE = 0.003  # Reading `smaps_rollup` walks every page table entry, so it is rationed.
_FORKED_MAPS_TIME_SHARE = 0.02
_OPTIONS_WITH_VALUES = ("-W", "-X", "--check-hash-based-pycs")


class Outside:
    """Raises `psutil.Error` or `OSError` once the process is gone."""

    def __init__(self, pid: int) -> None:
        self.process = psutil.Process(pid)
        self._folder = Path("/proc", str(pid))
        self._maps_due = 0.0

    def cpu_seconds(self) -> float:
        if sys.platform == "linux":
            # What `clock_getcpuclockid` returns. It counts nanoseconds, where /proc counts hundredths.
            return time.clock_gettime(~self.process.pid << 3 | 2)
        times = self.process.cpu_times()
        return times.user + times.system

    def read(self, forked: bool, is_copied: bool) -> dict[str, float]:
        values: dict[str, float] = {meters.CPU_SECONDS: self.cpu_seconds()}
        if sys.platform != "linux":
            values[meters.RESIDENT_BYTES] = self.process.memory_info().rss
            values[meters.THREADS] = self.process.num_threads()
            count = self.process.num_handles if sys.platform == "win32" else self.process.num_fds
            return values | {meters.DESCRIPTORS: count()}
        status = _fields(self._folder / "status")
        if "RssAnon" not in status:
            raise psutil.ZombieProcess(self.process.pid)
        values[meters.RESIDENT_BYTES] = (status["RssAnon"] + status["VmSwap"]) * 1024
        values[meters.THREADS] = status["Threads"]
        try:
            # From Linux 6.2 the folder's size is the count.
            values[meters.DESCRIPTORS] = (self._folder / "fd").stat().st_size or self.process.num_fds()
            # A snapshot's copy shares every page, and would pass for a relative.
            if (forked or status["RssShmem"]) and not is_copied and time.monotonic() >= self._maps_due:
                values |= self._read_maps(forked)
        except (PermissionError, psutil.AccessDenied):
            pass
        return values

    def _read_maps(self, forked: bool) -> dict[str, float]:
        start = time.thread_time()
        maps = _fields(self._folder / "smaps_rollup")
        share = _FORKED_MAPS_TIME_SHARE if forked else _MAPS_TIME_SHARE
        self._maps_due = time.monotonic() + (time.thread_time() - start) / share
        values: dict[str, float] = {meters.SHARED_BYTES: maps.get("Pss_Shmem", 0) * 1024}
        if forked:
            values[meters.INHERITED_BYTES] = max(0, maps["Anonymous"] - maps["Private_Dirty"]) * 1024
        return values

    def name(self) -> str:
        """Return the script, module or executable. Arguments may hold secrets, and are left out."""
        executable, *arguments = self.process.cmdline() or [""]
        if not PurePath(executable).name.lower().startswith("python"):
            return self.process.name()
        for before, argument in zip(["", *arguments], arguments, strict=False):
            if before == "-m":
                return argument
            if argument.startswith("-") and argument.endswith("c"):
                break
            if argument.startswith("-c"):
                break
            if not argument.startswith("-") and before not in _OPTIONS_WITH_VALUES:
                return PurePath(argument).name
        return "python"

    def descriptor_limit(self) -> int | None:
        if sys.platform != "linux":
            return None
        limit: int = self.process.rlimit(psutil.RLIMIT_NOFILE)[0]
        return limit if limit > 0 else None

    def descriptor_kinds(self) -> Counter[str]:
        """Count the descriptors by kind. File names may be the user's data, and are left out."""
        kinds: Counter[str] = Counter()
        for link in self._folder.glob("fd/*"):
            try:
                kinds[_kind(os.readlink(link))] += 1
            except OSError:
                continue
        return kinds


def _kind(target: str) -> str:
    if target.startswith(("/dev/shm/", "/memfd:")):
        return "shared memory"
    if target.startswith("anon_inode:"):
        return target.partition(":")[2].strip("[]")
    return "file" if target.startswith("/") else target.partition(":")[0]


def _fields(path: Path) -> dict[str, int]:
    rows = (line.split() for line in path.read_bytes().splitlines())
    return {row[0][:-1].decode(): int(row[1]) for row in rows if len(row) > 1 and row[1].isdigit()}
