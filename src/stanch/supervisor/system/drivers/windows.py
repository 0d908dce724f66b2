"""Windows' "GPU Process Memory" performance counters, which is where DirectML shows."""

import ctypes
import re
import sys
from collections import Counter
from collections.abc import Iterable
from typing import Any

from stanch.model import meters

_PATH = r"\GPU Process Memory(*)\Dedicated Usage"
_INSTANCE = re.compile(r"pid_(\d+)_(luid_\w+?_phys_\d+)(#\d+)?")
_FORMAT_LARGE = 0x400
_MORE_DATA = 0x800007D2
_VALID = (0, 1)


class _Item(ctypes.Structure):
    """PDH_FMT_COUNTERVALUE_ITEM_W, with the union read as its 64-bit member."""

    _fields_ = (("name", ctypes.c_wchar_p), ("status", ctypes.c_uint32), ("value", ctypes.c_int64))


class Counters:
    def __init__(self) -> None:
        self._pdh: Any = None
        self._query, self._counter = ctypes.c_void_p(), ctypes.c_void_p()

    def is_present(self) -> bool:
        return sys.platform == "win32"

    def read(self, pid: int) -> dict[str, float]:
        return of_process(self._instances(), pid)

    def _instances(self) -> list[tuple[str, int]]:
        if self._pdh is None and sys.platform == "win32":
            pdh = ctypes.WinDLL("pdh")
            _check(pdh.PdhOpenQueryW(None, None, ctypes.byref(self._query)))
            _check(pdh.PdhAddEnglishCounterW(self._query, _PATH, None, ctypes.byref(self._counter)))
            self._pdh = pdh
        _check(self._pdh.PdhCollectQueryData(self._query))
        size, count = ctypes.c_uint32(), ctypes.c_uint32()
        arguments = self._counter, _FORMAT_LARGE, ctypes.byref(size), ctypes.byref(count)
        _check(self._pdh.PdhGetFormattedCounterArrayW(*arguments, None), _MORE_DATA)
        buffer = ctypes.create_string_buffer(size.value)
        _check(self._pdh.PdhGetFormattedCounterArrayW(*arguments, buffer))
        return [(item.name, item.value) for item in (_Item * count.value).from_buffer(buffer) if item.status in _VALID]


def of_process(instances: Iterable[tuple[str, int]], pid: int) -> dict[str, float]:
    totals: Counter[str] = Counter()
    for name, size in instances:
        if (match := _INSTANCE.fullmatch(name)) and int(match[1]) == pid and size:
            totals[meters.DEVICE_COUNTER_PREFIX + match[2]] += size
    return dict(totals)


def _check(status: int, expected: int = 0) -> None:
    if status & 0xFFFFFFFF != expected:
        raise OSError(f"PDH status {status & 0xFFFFFFFF:#x}")
