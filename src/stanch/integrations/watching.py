"""`stanch.watch`: the probe runs in this process, and a supervisor beside it."""

import contextlib
import json
import os
import subprocess
import sys
import threading
from typing import Any

from stanch.integrations.printable import PrintableDiagnosis
from stanch.model import meters, wire
from stanch.model.diagnosis import Diagnosis
from stanch.model.errors import StanchError
from stanch.probe.agent import Agent
from stanch.recording.decode import decode


class Watch:
    def __init__(
        self,
        *,
        output: str | os.PathLike[str] | None = None,
        trace: bool = False,
        announce: bool = False,
        last_look: bool = False,
    ) -> None:
        self._options = {
            "output": output and os.fspath(output),
            "trace": trace,
            "announce": announce,
            "last_look": last_look,
        }
        self._steps = 0
        self._lock = threading.Lock()
        self._sidecar: subprocess.Popen[str] | None = None
        self._owner = os.getpid()
        self._last: Diagnosis | None = None

    def step(self) -> None:
        """Count one unit of work, so that rates are also given per step."""
        self._steps += 1

    @property
    def diagnosis(self) -> Diagnosis:
        """So far, or after `stop` for the whole watch."""
        with self._lock:
            if self._sidecar and self._owner == os.getpid():
                self._last = self._decode(self._ask("diagnose"))
            if self._last is None:
                raise StanchError("this watch has not been started in this process")
            return self._last

    def start(self) -> "Watch":
        with self._lock:
            if self._sidecar is None:
                self._owner = os.getpid()
                self._sidecar = subprocess.Popen(
                    [sys.executable, "-c", _SIDECAR, os.pathsep.join(sys.path[1:])],
                    env={name: value for name, value in os.environ.items() if name != wire.ADDRESS_VARIABLE},
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    text=True,
                    start_new_session=True,
                )
                address = self._ask(json.dumps({"pid": self._owner, **self._options}))
                Agent(address, lambda: {meters.STEPS: self._steps} if self._steps else {}).start()
        return self

    def stop(self) -> None:
        with self._lock:
            if self._sidecar and self._owner == os.getpid():
                self._last = self._decode(self._ask("stop"))
                self._end_sidecar()

    def __enter__(self) -> "Watch":
        return self.start()

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(StanchError):  # That costs the diagnosis, not the program.
            self.stop()

    def _ask(self, line: str) -> Any:
        sidecar: Any = self._sidecar
        try:
            print(line, file=sidecar.stdin, flush=True)
            result, reason = json.loads(sidecar.stdout.readline())
        except (OSError, ValueError):
            result, reason = None, "stanch's supervisor has ended"
        if reason:
            self._end_sidecar()
            raise StanchError(reason)
        return result

    def _end_sidecar(self) -> None:
        sidecar, self._sidecar = self._sidecar, None
        with contextlib.suppress(OSError), sidecar or contextlib.nullcontext():
            pass

    @staticmethod
    def _decode(fields: object) -> Diagnosis:
        return PrintableDiagnosis.of(decode(Diagnosis, fields))


# With this process's import path, but not the program's own folder, whose files could shadow a module.
_SIDECAR = (
    "import os, sys; sys.path[:] = sys.argv[1].split(os.pathsep) + sys.path[1:];"
    "from stanch.integrations.sidecar import main; main()"
)


def watch(*, output: str | os.PathLike[str] | None = None, trace: bool = False) -> Watch:
    """Watch this process, as a context manager or between `start()` and `stop()`.

    `output` names a recording to keep. `trace` finds allocation sites, which slows the program for a second or so.
    """
    return Watch(output=output, trace=trace)
