"""AMD and Intel devices on Linux, by the kernel's DRM client usage stats in /proc/PID/fdinfo."""

import contextlib
import os
import re
from collections import Counter
from pathlib import Path

from stanch.model import meters

_UNITS = {"": 1, "KiB": 1 << 10, "MiB": 1 << 20}
# `memory` is amdgpu's older name for `resident`. The regions are the device's own, not the system's.
_REGION = re.compile(r"drm-(?:resident|memory)-((?:vram|local)\d*)")


class Drm:
    def __init__(self, proc: Path = Path("/proc")) -> None:
        self._proc = proc

    def is_present(self) -> bool:
        return os.path.isdir("/dev/dri")

    def read(self, pid: int) -> dict[str, float]:
        clients: dict[tuple[str, str], int] = {}  # Several descriptors may lead to one client.
        for link in (self._proc / str(pid)).glob("fd/*"):
            with contextlib.suppress(OSError):
                if os.readlink(link).startswith("/dev/dri/"):
                    clients |= _client((link.parents[1] / "fdinfo" / link.name).read_text())
        totals: Counter[str] = Counter()
        for (device, _), size in clients.items():
            totals[meters.DEVICE_PROCESS_PREFIX + device] += size
        return dict(totals)


def _client(text: str) -> dict[tuple[str, str], int]:
    fields = {key: value.strip() for key, _, value in (line.partition(":") for line in text.splitlines())}
    regions = {}
    for key, value in fields.items():
        if region := _REGION.fullmatch(key):
            number, _, unit = value.partition(" ")
            regions[region[1]] = int(number) * _UNITS[unit]
    if not regions or "drm-client-id" not in fields:
        return {}
    device = f"{fields.get('drm-driver', 'drm')}:{fields.get('drm-pdev', '0')}"
    return {(device, fields["drm-client-id"]): sum(regions.values())}
