"""Read a process and its binaries, and either plan an injection or say why none is safe."""

import contextlib
import mmap
import os
import re
import threading
from dataclasses import dataclass
from pathlib import Path, PurePath

import psutil
from elftools.common.exceptions import ELFError
from elftools.elf.constants import P_FLAGS
from elftools.elf.elffile import ELFFile

from stanch.model.errors import StanchError
from stanch.supervisor.inject import stub
from stanch.supervisor.inject.ptrace import Plan
from stanch.supervisor.system import namespaces, outside

_PATIENCE_SECONDS = 5.0  # A thread that runs any Python code is caught there within a few hundred tries.
_MAIN_STACK_BYTES = 512 << 10  # What a main stack can be trusted to grow to, whatever its limit.
_ADDRESS_SPACE_BYTES = 256 << 20  # glibc reserves 128 MB to give a thread its arena, and there are two threads.
_LIBC = re.compile(r"(libc|libpthread)[-.].*so.*|ld-musl.*")
_STRICT_SECCOMP = "1"


class NotPythonError(StanchError):
    pass


@dataclass(frozen=True)
class _Mapping:
    low: int
    high: int
    permissions: str
    offset: int
    path: str

    @property
    def name(self) -> str:
        return PurePath(self.path).name


@dataclass(frozen=True)
class _Binary:
    """Its addresses count from its first mapping."""

    functions: dict[str, int]
    code: list[tuple[int, int]]
    padding: int | None
    """Where the stub fits between the end of the code and the end of its page."""


_binaries: dict[tuple[bytes, int], _Binary] = {}  # By first page and size. A tree's workers share theirs.
_parsing = threading.Lock()


def plan(pid: int, script: str) -> Plan:
    """Raises `StanchError` with the reason, and `OSError` or `psutil.Error` if the process cannot be read."""
    auxiliary_vector = Path(f"/proc/{pid}/auxv").read_bytes()
    mappings = _mappings(pid)
    executable = os.readlink(f"/proc/{pid}/exe")
    heads = [mapping for mapping in mappings if mapping.offset == 0 and mapping.path.startswith("/")]
    heads = list({mapping.path: mapping for mapping in reversed(heads)}.values())
    hosts = [head for head in heads if head.name.startswith("libpython")] + [h for h in heads if h.path == executable]
    if not any("python" in head.name or "python" in head.path.rpartition("/lib/")[2] for head in heads):
        raise NotPythonError("it is not CPython")
    loaded = {head.low: _binary(pid, head) for head in hosts}
    pythons = [low for low, binary in loaded.items() if "Py_IsInitialized" in binary.functions]
    if len(pythons) != 1:
        raise StanchError("it has more than one Python" if pythons else "its binary exports no CPython functions")
    python = loaded[pythons[0]]
    if not python.functions.keys() >= set(stub.PYTHON):
        raise StanchError("it runs a Python older than 3.10")
    status = namespaces.status(pid)
    _check_state(pid, status, executable)
    loaded |= {head.low: _binary(pid, head) for head in heads if _LIBC.fullmatch(head.name)}
    addresses = {name: low + at for low, binary in loaded.items() for name, at in binary.functions.items()}
    if not addresses.keys() >= set(stub.LIBC):
        raise StanchError("its C library's thread functions were not found")
    paddings = [low + binary.padding for low, binary in loaded.items() if binary.padding]
    if not paddings:
        raise StanchError("none of its binaries has room for stanch's instructions")
    # A malloc inside the interpreter's binary, or memray's hook around it, may hold a lock while that code runs.
    wraps_malloc = "malloc" in python.functions or any(head.name.startswith("_memray") for head in heads)
    stack = next(mapping for mapping in mappings if mapping.path == "[stack]")
    return Plan(
        pid=pid,
        auxiliary_vector=auxiliary_vector,
        code=stub.CODE,
        code_address=paddings[0],
        block=stub.block(addresses, script),
        safe_code=[] if wraps_malloc else [(pythons[0] + low, pythons[0] + high) for low, high in python.code],
        stacks=[(m.low, m.high) for m in mappings if m.permissions == "rw-p" and not m.path.startswith("/")],
        main_stack=(min(stack.low, stack.high - _MAIN_STACK_BYTES), stack.high),
        caught_signals=int(status.get("SigCgt", "0"), 16),
        patience_seconds=_PATIENCE_SECONDS,
    )


def _check_state(pid: int, status: dict[str, str], executable: str) -> None:
    if status["TracerPid"] != "0":
        raise StanchError(f"process {status['TracerPid']} is tracing it")
    if status["State"].startswith("T"):
        raise StanchError("it is stopped")
    if "shstk" in status.get("x86_Thread_features", ""):
        raise StanchError("it runs with a shadow stack")
    if status.get("Seccomp") == _STRICT_SECCOMP or _filters(pid) > max(map(_filters, _peers(pid))):
        raise StanchError("it has a seccomp filter of its own, which may kill it for a system call of the probe's")
    limit = outside.of(pid).address_space_limit()
    if limit and limit - int(status["VmSize"].split()[0]) * 1024 < _ADDRESS_SPACE_BYTES:
        raise StanchError("it is too close to its limit of address space (RLIMIT_AS)")
    # A fork that Python is not told of, while the probe waits for the GIL, leaves a child that hangs.
    if not PurePath(executable).name.lower().startswith("python") and _has_forks(pid):
        raise StanchError("it embeds Python and forks by itself, as uWSGI's master does")


def _filters(pid: int) -> int:
    status = namespaces.status(pid)
    return int(status.get("Seccomp_filters") or status.get("Seccomp", "0") != "0")


def _peers(pid: int) -> list[int]:
    """Return processes with no seccomp filters but a container runtime's: stanch, and the container's first."""
    first = [process.pid for process in (psutil.Process(pid), *psutil.Process(pid).parents())]
    return [os.getpid(), *[candidate for candidate in first if namespaces.inner_pid(candidate) == 1][:1]]


def _has_forks(pid: int) -> bool:
    return any(
        outside.is_fork(child.pid) and not outside.is_copy(child.pid) for child in psutil.Process(pid).children()
    )


def _mappings(pid: int) -> list[_Mapping]:
    found = []
    for line in os.fsdecode(Path(f"/proc/{pid}/maps").read_bytes()).splitlines():
        extent, permissions, offset, _, _, *path = line.split(maxsplit=5)
        low, high = (int(end, 16) for end in extent.split("-"))
        found.append(_Mapping(low, high, permissions, int(offset, 16), "".join(path)))
    return found


def _binary(pid: int, head: _Mapping) -> _Binary:
    """Read the file that is really mapped. Its first page holds the sizes of its segments, and its build id."""
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        first_page = os.pread(memory.fileno(), mmap.PAGESIZE, head.low)
    folder = f"/proc/{pid}"
    for path in (f"{folder}/map_files/{head.low:x}-{head.high:x}", f"{folder}/root{head.path}", f"{folder}/exe"):
        with contextlib.suppress(OSError, ELFError), open(path, "rb") as file:
            if file.read(mmap.PAGESIZE) == first_page:
                key = first_page, os.fstat(file.fileno()).st_size
                with _parsing:
                    if key not in _binaries:
                        _binaries[key] = _parse(ELFFile(file))
                return _binaries[key]
    raise StanchError(f"{head.name.removesuffix(' (deleted)')} has been replaced since the process loaded it")


def _parse(elf: ELFFile) -> _Binary:
    if (elf.elfclass, elf["e_machine"]) != (64, "EM_X86_64"):
        raise StanchError("it is not an x86-64 program")
    segments = list(elf.iter_segments("PT_LOAD"))
    base = segments[0]["p_vaddr"] & -mmap.PAGESIZE
    extents = [(segment["p_vaddr"] - base, segment["p_vaddr"] - base + segment["p_memsz"]) for segment in segments]
    code = [extent for extent, segment in zip(extents, segments, strict=True) if segment["p_flags"] & P_FLAGS.PF_X]
    wanted = {*stub.LIBC, *stub.PYTHON, "malloc"}
    functions = {
        symbol.name: symbol["st_value"] - base
        for table in elf.iter_sections("SHT_DYNSYM")
        for symbol in table.iter_symbols()  # type: ignore[attr-defined]
        if symbol.name in wanted and symbol["st_shndx"] != "SHN_UNDEF" and symbol["st_info"]["type"] == "STT_FUNC"
    }
    paddings = (
        page_end - len(stub.CODE)
        for end, page_end in ((end, -(-end // mmap.PAGESIZE) * mmap.PAGESIZE) for _, end in code)
        if page_end - end >= len(stub.CODE) and not any(end <= low < page_end for low, _ in extents)
    )
    return _Binary(functions, code, next(paddings, None))
