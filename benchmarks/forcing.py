"""A supervisor that asks every probe for snapshots and allocation windows, whether or not anything grows."""

import contextlib
import itertools
import os
import signal
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

from stanch.model import wire
from stanch.supervisor import link
from stanch.supervisor.tree import BOOT_FOLDER

_COPY_SECONDS = 120
_SAMPLE_SECONDS = 0.05


class Forcer:
    """Each round is a snapshot, then a window for half of `seconds`.

    A walk happens in the copy, out of the program's reach. So only each `walked`th copy is left to finish it.
    """

    def __init__(self, seconds=1.0, walked=1, is_held=False):
        self.counts, self.refusals = Counter(), Counter()
        self.begin = threading.Event()
        if not is_held:
            self.begin.set()
        self._seconds, self._walked = seconds, walked
        self._temporary = tempfile.TemporaryDirectory(prefix="stanch-", ignore_cleanup_errors=True)
        self._listener = link.listen(Path(self._temporary.name))
        self._numbers = itertools.count()
        self._done = threading.Event()
        self._threads = []
        self.spared = set()
        """The ids of processes that are only sampled."""
        self.environment = {"PYTHONPATH": str(BOOT_FOLDER), wire.ADDRESS_VARIABLE: self._listener.address}

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._done.set()
        link.stop_listening(self._listener)
        for thread in self._threads:
            thread.join(5)
        self._temporary.cleanup()

    def _accept(self):
        while not self._done.is_set():
            with contextlib.suppress(OSError, EOFError):
                thread = threading.Thread(target=self._force, args=[link.Link(self._listener.accept())], daemon=True)
                thread.start()
                self._threads.append(thread)

    def _force(self, probe):
        with contextlib.suppress(OSError, EOFError), contextlib.closing(probe):
            while not self._done.is_set():
                if self.begin.is_set() and probe.pid not in self.spared:
                    self._round(probe, next(self._numbers))
                else:
                    self._sample(probe, _SAMPLE_SECONDS)

    def _round(self, probe, number):
        heap, capture = (Path(self._temporary.name, f"{number}{kind}") for kind in ("heap", "capture"))
        heap.with_suffix(".weights").write_bytes(wire.encode(None))
        copy = None
        try:
            if answer := self._ask(probe, "snapshots", wire.SNAPSHOT, str(heap), _COPY_SECONDS, os.getpid()):
                with contextlib.suppress(ProcessLookupError):
                    copy = answer[0][0] and os.pidfd_open(answer[0][0])
            if number % self._walked:
                _end(copy)
            self._ask(probe, "windows", wire.OPEN_WINDOW, str(capture), bool(number % 2))
            self._sample(probe, self._seconds / 2)
            self._ask(probe, "", wire.CLOSE_WINDOW)
            self._sample(probe, self._seconds / 2)
            deadline = time.monotonic() + 10 * self._seconds + _COPY_SECONDS * (self._walked > 1) / 4
            while copy and not number % self._walked and not heap.exists() and time.monotonic() < deadline:
                self._sample(probe, _SAMPLE_SECONDS)
            self.counts["walks"] += heap.exists() and wire.decode(heap.read_bytes())[1] is None
        finally:
            _end(copy)
            if copy:
                os.close(copy)
            for file in (capture, heap, *heap.parent.glob(f"{heap.name}.*")):
                file.unlink(missing_ok=True)

    def _sample(self, probe, seconds):
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            time.sleep(min(seconds, _SAMPLE_SECONDS))
            self._ask(probe, "", wire.SAMPLE)

    def _ask(self, probe, counted, request, *arguments):
        probe.send(request, *arguments)
        try:
            answer = [probe.receive()]
        except link.RefusedError as reason:
            self.refusals[f"{counted or 'samples'}: {reason}"] += 1
            self.counts[f"refused {counted}"] += 1
            return None
        self.counts[counted] += 1
        return answer


def _end(copy):
    if copy:
        with contextlib.suppress(ProcessLookupError):
            signal.pidfd_send_signal(copy, signal.SIGKILL)
