"""Read a memray capture. It runs as a process of its own, since symbol tables take hundreds of megabytes."""

import json
import re
import sys
from pathlib import PurePath
from typing import Any

from stanch.model.records import Frame, Stack
from stanch.supervisor import stacks

_MOST_STACKS = 200
_PROVING_SHARE = 0.3  # What is allocated in this last part of the window has had no time to be freed.
_LONGEST_SYMBOL = 120
_INTERPRETER = re.compile(
    r"(^|/)(lib)?python[\d.]*\w?(\.so[\d.]*)?$|(^|/)(Objects|Python|Include|Parser|Programs)/|Modules/(main|gcmodule)"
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
        found = [(size, count, _frames(record, working_folder)) for size, count, record in survivors[:_MOST_STACKS]]
    return [Stack(frames, size / (1 - _PROVING_SHARE), count) for size, count, frames in found if frames]


def _is_python_arena(record: Any) -> bool:
    """An arena is charged to whichever line needed one more small object."""
    return any("Arena" in function or "new_arena" in function for function, _, _ in record.native_stack_trace(3))


def _frames(record: Any, working_folder: str) -> tuple[Frame, ...]:
    python = record.stack_trace()
    if any("/stanch/probe/" in file for _, file, _ in python):
        return ()
    frames: list[Frame] = []
    hybrid = record.hybrid_stack_trace()
    if hybrid == python:  # memray could not interleave them, as on a stripped interpreter.
        hybrid = record.native_stack_trace()[:30] + python
    for entry in hybrid:
        function, file, line = entry
        if entry in python:
            frames.append(stacks.python_frame((file, line, function), working_folder))
        elif not _INTERPRETER.search(file):
            frames.append(Frame(_native_file(file, working_folder), line, _symbol(function), "native"))
        elif all(frame.owner == "interpreter" for frame in frames):
            frames.append(Frame("", 0, _symbol(function), "interpreter"))  # These tell the type that was made.
    return stacks.abridge(frames) if any(frame.owner != "interpreter" for frame in frames) else ()


def _native_file(file: str, working_folder: str) -> str:
    if "-packages/" in file:
        return stacks.python_frame((file, 0, ""), working_folder).file
    path = PurePath(file)
    return path.name if ".so" in path.name else "/".join(path.parts[-2:]).lstrip("/")


def _symbol(function: str) -> str:
    """Drop a C++ name's template arguments and parameters."""
    name = function.replace("(anonymous namespace)::", "")
    while (shorter := re.sub(r"(?<=\w)<[^<>]*>", "", name)) != name:
        name = shorter
    return name.partition("(")[0][-_LONGEST_SYMBOL:]


if __name__ == "__main__":
    json.dump(surviving_stacks(*sys.argv[1:3]), sys.stdout, default=vars)
