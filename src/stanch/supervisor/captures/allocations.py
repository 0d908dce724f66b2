"""Read a memray capture. It runs as a process of its own, since symbol tables take hundreds of megabytes."""

import json
import os
import re
import sys
from pathlib import Path, PurePath
from typing import Any

from stanch.model import paths
from stanch.model.records import Frame, Stack
from stanch.supervisor.captures.classes import qualified
from stanch.supervisor.captures.libraries import UNKNOWN, Libraries
from stanch.supervisor.evidence import stacks

_MOST_STACKS = 200
_PROVING_SHARE = 0.3  # What is allocated in this last part of the window has had no time to be freed.
_LONGEST_SYMBOL = 120
_FRAMES_BEFORE_PYTHON = 30
_TRACING = re.compile(
    r"LineArray|[mM]onitoring_?[dD]ata|_Py_Instrument|__Pyx_Trace"
)  # What being traced costs the interpreter.
_LOOP = re.compile(r"_PyEval_EvalFrameDefault|_TAIL_CALL_")
_INTERPRETER = re.compile(
    r"(^|/)(lib)?python[\d.]*\w?(\.so[\d.]*)?$|(^|/)(Objects|Python|Include|Parser|Programs)/|(^|^\./|[Pp]ython[^/]*/)Modules/"
    r"|(^|/)(libc|libpthread|libstdc\+\+|libgcc_s|libffi|ld-linux[\w-]*)[.-]|/(nptl|csu|sysdeps|elf|malloc|string)/"
    r"|/include/(c\+\+|python)|/rustc/|^<unknown>$|memray"
)


def surviving_stacks(capture: str, working_folder: str) -> list[Stack]:
    import memray

    with memray.FileReader(capture) as reader:
        records = list(reader.get_temporal_allocation_records(merge_threads=True))
        last = max((i.allocated_before_snapshot for record in records for i in record.intervals), default=0)
        survivors = []
        for record in records:
            kept = [
                interval
                for interval in record.intervals
                if interval.deallocated_before_snapshot is None
                and interval.allocated_before_snapshot <= last * (1 - _PROVING_SHARE)
            ]
            if kept and not (record.allocator == memray.AllocatorType.MMAP and _is_python_arena(record)):
                survivors.append((sum(i.n_bytes for i in kept), sum(i.n_allocations for i in kept), record))
        survivors.sort(key=lambda survivor: -survivor[0])
        del survivors[_MOST_STACKS:]
        libraries = Libraries(capture, max((record.native_stack_id for *_, record in survivors), default=0))
        found = [(size, count, _frames(record, libraries, working_folder)) for size, count, record in survivors]
    return [Stack(frames, size / (1 - _PROVING_SHARE), count) for size, count, frames in found if frames]


def _is_python_arena(record: Any) -> bool:
    """An arena is charged to whichever line needed one more small object."""
    return any("Arena" in function or "new_arena" in function for function, _, _ in record.native_stack_trace(3))


def _frames(record: Any, libraries: Libraries, working_folder: str) -> tuple[Frame, ...]:
    python = record.stack_trace()
    if python and (paths.is_own(python[0][1]) or python[-1][1].endswith("probe/agent.py")):
        return ()
    frames: list[Frame] = []
    native, hybrid = record.native_stack_trace(), record.hybrid_stack_trace()
    if hybrid == python:  # memray could not interleave them, as on a stripped interpreter.
        hybrid = native[:_FRAMES_BEFORE_PYTHON] + python
    nameless = [function for function, file, _ in native if file == UNKNOWN]
    files = libraries.of_unknown_frames(record.native_stack_id, len(nameless))
    # The hybrid stack has Python's frames in place of the interpreter's loop.
    remaining = (file for function, file in zip(nameless, files, strict=True) if not _LOOP.match(function))
    for entry in hybrid:
        function, file, line = entry
        if file == UNKNOWN and not _LOOP.match(function):
            file = next(remaining, UNKNOWN)
        if entry in python:
            for frame in stacks.python_frames(((file, line, function),), working_folder):
                frames.append(
                    frame._replace(function=qualified(os.path.join(working_folder, file), line, frame.function))
                )
        elif not _INTERPRETER.search(file) and not function.startswith("__Pyx_"):
            frames.append(Frame(_native_file(file, working_folder), line, _symbol(function), "native"))
        elif all(frame.owner == "interpreter" for frame in frames):
            frames.append(Frame("", 0, _symbol(function), "interpreter"))  # These tell the type that was made.
    made_by = [frame.function for frame in frames if frame.owner == "interpreter"]
    return (
        ()
        if len(made_by) == len(frames) or any(_TRACING.search(frame.function) for frame in frames[:6])
        else stacks.abridge(frames)
    )


def _native_file(file: str, working_folder: str) -> str:
    if "-packages/" in file:
        return stacks.python_frame((os.path.normpath(file), 0, ""), working_folder).file
    path = PurePath(file)
    return path.name if ".so" in path.name or path.parent == Path.home() else "/".join(path.parts[-2:]).lstrip("/")


def _symbol(function: str) -> str:
    """Drop a C++ name's result, template arguments and parameters."""
    name = function.replace("(anonymous namespace)::", "")
    while (shorter := re.sub(r"(?<=\w)<[^<>]*>", "", name)) != name:
        name = shorter
    name = name.partition("(")[0].rpartition(" ")[2]
    return _from_cython(name) or name[:_LONGEST_SYMBOL]


def _from_cython(symbol: str) -> str | None:
    """Turn `__pyx_f_3pkg_3mod_4Pool_alloc` into `pkg.mod.Pool.alloc`."""
    prefix = re.match(r"__pyx_(f|pf|pw|gb)_", symbol)
    if not prefix:
        return None
    parts, rest = [], symbol[prefix.end() :].partition(".")[0]
    while (length := re.match(r"\d+", rest)) and rest[length.end() + int(length[0]) :].startswith("_"):
        end = length.end() + int(length[0])
        parts.append(rest[length.end() : end])
        rest = rest[end + 1 :]
    return ".".join([*parts, rest.lstrip("0123456789")])


if __name__ == "__main__":
    json.dump(surviving_stacks(*sys.argv[1:3]), sys.stdout, default=vars)
