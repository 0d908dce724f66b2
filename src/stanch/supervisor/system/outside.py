"""The meters that can be read from outside a process. Each raises `psutil.Error` or `OSError` once it is gone."""

import os
import re
import sys
import time
from collections import Counter
from pathlib import Path, PurePath

import psutil

from stanch.model import meters

_MAPS_TIME_SHARE = 0.003  # Reading `smaps_rollup` walks every page table entry, so it is rationed.
_FIRST_MAPS, _FIRST_MAPS_TIME_SHARE = 50, 0.1  # Enough of a forked worker's, soon enough, to show copy-on-write.
_FLAGS_FIELD, _EXIT_SIGNAL_FIELD = 6, 35  # Counted from the one after the name.
_FORKED_FLAG = 0x40  # PF_FORKNOEXEC
_SANDBOX_TIME_SHARE = 0.05  # gVisor's only meter of anonymous memory is the whole of `smaps`.
_FIELDS = re.compile(rb"\n(Rss\w+|Vm\w+|Threads|Pss_Shmem|Anonymous|Private_Dirty):\s+(\d+)")
_STATUS_METERS = {"VmHWM": meters.PEAK_BYTES, "RssFile": meters.FILE_BYTES, "VmSize": meters.ADDRESS_SPACE_BYTES}
_OPTIONS_WITH_VALUES = ("-W", "-X", "--check-hash-based-pycs")


def of(pid: int) -> "Blind":
    if sys.platform != "linux":
        return Portable(pid)
    try:
        return Linux(pid) if "RssAnon" in _fields("/proc/self/status") else Sandboxed(pid)
    except FileNotFoundError:
        return Blind(pid)


def stat_fields(pid: int) -> list[bytes]:
    """Return the fields after the name."""
    return Path("/proc", str(pid), "stat").read_bytes().rpartition(b")")[2].split()


def is_copy(pid: int) -> bool:
    """A snapshot's copy, unlike any ordinary child, sends its parent no signal when it ends."""
    try:
        return stat_fields(pid)[_EXIT_SIGNAL_FIELD] == b"0"
    except (OSError, IndexError):
        return False


def is_fork(pid: int) -> bool:
    """Tell whether the process is a fork that has not run another program since."""
    try:
        return bool(int(stat_fields(pid)[_FLAGS_FIELD]) & _FORKED_FLAG)
    except (OSError, IndexError):
        return False


class Blind:
    """Linux without /proc, where only the CPU time can be read."""

    unseen: tuple[str, ...] = ("Resident memory, threads, descriptors and limits: /proc is not mounted.",)

    def __init__(self, pid: int) -> None:
        self._pid = pid

    def cpu_seconds(self) -> float:
        if sys.platform != "linux":
            raise NotImplementedError
        # What `clock_getcpuclockid` returns. It counts nanoseconds, where /proc counts hundredths.
        return time.clock_gettime(~self._pid << 3 | 2)

    def read(self, forked: bool, is_copied: bool) -> dict[str, float]:
        return {meters.CPU_SECONDS: self.cpu_seconds()}

    def name(self) -> str | None:
        return None

    def working_folder(self) -> str:
        return os.getcwd()

    def descriptor_limit(self) -> int | None:
        return None

    def address_space_limit(self) -> int | None:
        return None

    def descriptor_kinds(self) -> Counter[str]:
        return Counter()


class Portable(Blind):
    unseen: tuple[str, ...] = ("Shared memory, and copy-on-write in workers: these need Linux.",)

    def __init__(self, pid: int) -> None:
        super().__init__(pid)
        self._process = psutil.Process(pid)

    def cpu_seconds(self) -> float:
        times = self._process.cpu_times()
        return times.user + times.system

    def read(self, forked: bool, is_copied: bool) -> dict[str, float]:
        count_descriptors = getattr(self._process, "num_handles" if sys.platform == "win32" else "num_fds")
        return {
            meters.CPU_SECONDS: self.cpu_seconds(),
            meters.RESIDENT_BYTES: self._process.memory_info().rss,
            meters.THREADS: self._process.num_threads(),
            meters.DESCRIPTORS: count_descriptors(),
        }

    def name(self) -> str | None:
        """Return the script, module or executable. Arguments and process titles may hold data, and are left out.

        A title replaces the command line with a single word, and the kernel's name for the process too.
        """
        first, *arguments = [word for word in self._command_line() if word] or [""]
        try:
            executable = self._process.exe()
        except (psutil.AccessDenied, OSError):
            executable = first if arguments else ""
        if not PurePath(executable).name.lower().startswith("python"):
            return PurePath(executable).name or None
        if not arguments:
            return None
        for before, argument in zip(["", *arguments], arguments, strict=False):
            if re.fullmatch(r"-[a-zA-Z]*m", before):
                return argument
            if argument == "-" or re.match(r"-[a-zA-Z]*c", argument):
                break
            if not argument.startswith("-") and before not in _OPTIONS_WITH_VALUES:
                return PurePath(argument).name
        return "python"

    def working_folder(self) -> str:
        return self._process.cwd()

    def _command_line(self) -> list[str]:
        return self._process.cmdline()


class Linux(Portable):
    unseen: tuple[str, ...] = ()
    cpu_seconds = Blind.cpu_seconds

    def __init__(self, pid: int) -> None:
        super().__init__(pid)
        self._folder = f"/proc/{pid}"
        self._maps_due, self._forked_maps_read = 0.0, 0

    def read(self, forked: bool, is_copied: bool) -> dict[str, float]:
        values: dict[str, float] = {meters.CPU_SECONDS: self.cpu_seconds()}
        status = _fields(f"{self._folder}/status")
        if "RssAnon" not in status:
            raise psutil.ZombieProcess(self._process.pid)
        values[meters.RESIDENT_BYTES] = (status["RssAnon"] + status["VmSwap"]) * 1024
        values[meters.THREADS] = status["Threads"]
        values |= _status_meters(status)
        try:
            # From Linux 6.2 the folder's size is the count.
            values[meters.DESCRIPTORS] = os.stat(f"{self._folder}/fd").st_size or self._process.num_fds()
            # A snapshot's copy shares every page, and would pass for a relative.
            is_due = time.monotonic() >= self._maps_due or (forked and not self._forked_maps_read)
            if (forked or status["RssShmem"]) and not is_copied and is_due:
                values |= self._read_maps(forked)
        except (PermissionError, psutil.AccessDenied):
            pass
        return values

    def _read_maps(self, forked: bool) -> dict[str, float]:
        start = time.thread_time()
        maps = _fields(f"{self._folder}/smaps_rollup")
        self._forked_maps_read += forked
        share = _FIRST_MAPS_TIME_SHARE if forked and self._forked_maps_read < _FIRST_MAPS else _MAPS_TIME_SHARE
        self._maps_due = time.monotonic() + (time.thread_time() - start) / share
        values: dict[str, float] = {meters.SHARED_BYTES: maps.get("Pss_Shmem", 0) * 1024}
        if forked:
            values[meters.INHERITED_BYTES] = max(0, maps["Anonymous"] - maps["Private_Dirty"]) * 1024
        return values

    def descriptor_limit(self) -> int | None:
        return self._soft_limit("open files")

    def address_space_limit(self) -> int | None:
        return self._soft_limit("address space")

    def _soft_limit(self, name: str) -> int | None:
        """Any user may read this file, where `prlimit` needs the process's own."""
        try:
            found = re.search(rf"^Max {name} +(\d+)", Path(self._folder, "limits").read_text(), re.MULTILINE)
        except FileNotFoundError:
            return None
        return int(found[1]) if found else None

    def _command_line(self) -> list[str]:
        """psutil would split a title at its spaces, and so make it look like a command."""
        return os.fsdecode(Path(self._folder, "cmdline").read_bytes()).split("\0")

    def descriptor_kinds(self) -> Counter[str]:
        """Count the descriptors by kind. File names may be the user's data, and are left out."""
        kinds: Counter[str] = Counter()
        for link in Path(self._folder).glob("fd/*"):
            try:
                kinds[_kind(os.readlink(link))] += 1
            except OSError:
                continue
        return kinds


class Sandboxed(Linux):
    """gVisor, whose /proc has only the older fields."""

    unseen = ("Shared memory, and copy-on-write in workers: this kernel's /proc does not show them.",)

    def __init__(self, pid: int) -> None:
        super().__init__(pid)
        self._anonymous_bytes = 0

    def read(self, forked: bool, is_copied: bool) -> dict[str, float]:
        status = _fields(f"{self._folder}/status")
        if not status.get("VmRSS"):
            raise psutil.ZombieProcess(self._process.pid)
        if (start := time.monotonic()) >= self._maps_due:
            maps = Path(self._folder, "smaps").read_bytes()
            self._anonymous_bytes = 1024 * sum(map(int, re.findall(rb"\nAnonymous: +(\d+)", maps)))
            self._maps_due = start + (time.monotonic() - start) / _SANDBOX_TIME_SHARE
        return {
            meters.CPU_SECONDS: self.cpu_seconds(),
            meters.RESIDENT_BYTES: self._anonymous_bytes,
            meters.THREADS: status["Threads"],
            meters.DESCRIPTORS: self._process.num_fds(),
        } | _status_meters(status)


def _status_meters(status: dict[str, int]) -> dict[str, float]:
    return {meter: status[field] * 1024 for field, meter in _STATUS_METERS.items() if field in status}


def _kind(target: str) -> str:
    if target.startswith(("/dev/shm/", "/memfd:")):
        return "shared memory"
    if target.startswith("anon_inode:"):
        return target.partition(":")[2].strip("[]")
    return "file" if target.startswith("/") else target.partition(":")[0]


def _fields(path: str) -> dict[str, int]:
    with open(path, "rb", buffering=0) as file:
        return {name.decode(): int(value) for name, value in _FIELDS.findall(file.readall())}
