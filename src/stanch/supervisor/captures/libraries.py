"""Name the library of each native frame that has no debug information.

memray's reader gives such a frame no file and no address, and only its dump of the raw records has them.
"""

import re
import struct
import subprocess
import sys
from bisect import bisect_right
from functools import cache
from pathlib import Path

UNKNOWN = "<unknown>"

_DUMP = "import memray, sys; memray.dump_all_records(sys.argv[1])"
_RECORD = re.compile(
    rb"\n(?:NATIVE_FRAME_ID ip=(\S+) index=(\d+)"
    rb"|SEGMENT_HEADER filename=(.*) num_segments=\d+ addr=(\S+)|SEGMENT (\S+) (\w+))"
)
_CHUNK_BYTES = 1 << 20
_SYSTEM_LIBRARIES = (
    re.compile(r"/(libc|ld-linux[\w-]*|libpthread)\.so"),
    re.compile(r"/(lib)?python[\d.]*(\.so[\d.]*)?$"),
)


class Libraries:
    def __init__(self, capture: str, last_stack_id: int) -> None:
        """Stacks are numbered as they first appear, so a program that repeats its work needs little of the dump."""
        self._frames = [(0, 0)]  # Each an address and its caller's index. They are numbered from 1.
        segments: set[tuple[int, int, str]] = set()
        file, base = "", 0
        with subprocess.Popen([sys.executable, "-c", _DUMP, capture], stdout=subprocess.PIPE) as dump:
            while dump.stdout and (chunk := dump.stdout.read(_CHUNK_BYTES) + dump.stdout.readline()):
                for address, caller, name, loaded_at, offset, size in _RECORD.findall(b"\n" + chunk):
                    if address:
                        self._frames.append((_address(address), int(caller)))
                    elif loaded_at:
                        file, base = name.decode(errors="replace"), _address(loaded_at)
                    else:
                        segments.add((base + _address(offset), int(size, 16), file))
                if len(self._frames) > last_stack_id:
                    dump.kill()
                    break
        self._segments = sorted(segments)

    def of_unknown_frames(self, stack_id: int, count: int) -> list[str]:
        """Return the library of each of a stack's `count` frames without a file, innermost first.

        An address with debug information stands for any number of inlined frames, and one without for exactly one.
        """
        files = []
        while 0 < stack_id < len(self._frames):
            address, stack_id = self._frames[stack_id]
            files.append(self._file_at(address))
        files = [file for file in files if not _has_debug_section(file)]
        for pattern in _SYSTEM_LIBRARIES:  # Their debug information may be installed in a file of its own.
            if len(files) != count:
                files = [file for file in files if not pattern.search(file)]
        return files if len(files) == count else files[:1] + [UNKNOWN] * (count - len(files[:1]))

    def _file_at(self, address: int) -> str:
        index = bisect_right(self._segments, address, key=lambda segment: segment[0]) - 1
        start, size, file = self._segments[index] if index >= 0 else (0, 0, UNKNOWN)
        return file if address <= start + size else UNKNOWN


def _address(text: bytes) -> int:
    return 0 if text == b"(nil)" else int(text, 16)


@cache
def _has_debug_section(file: str) -> bool:
    """Look in the table of section names of a 64-bit ELF file."""
    try:
        with Path(file).open("rb") as elf:
            headers_at, header_bytes, names_index = struct.unpack("<40xQ10xH2xH", elf.read(64))
            elf.seek(headers_at + header_bytes * names_index)
            names_at, names_bytes = struct.unpack("<24xQQ", elf.read(40))
            elf.seek(names_at)
            return b"debug_info\0" in elf.read(min(names_bytes, _CHUNK_BYTES))
    except (OSError, struct.error, OverflowError):
        return False
