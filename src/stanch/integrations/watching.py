"""`stanch.watch`: the probe runs in this process, and a supervisor beside it."""

import contextlib
import json
import os
import threading

from stanch.integrations.printable import PrintableDiagnosis
from stanch.integrations.sidecar_client import Sidecar
from stanch.model import meters, wire
from stanch.model.diagnosis import Diagnosis
from stanch.model.errors import StanchError
from stanch.probe import monkeypatching
from stanch.probe.agent import Agent
from stanch.recording.decode import decode

_NOT_STARTED = "this watch has not been started in this process"


class Watch:
    """What `watch` returns: a watch on this process, with its `diagnosis` so far."""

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
        self._sidecar: Sidecar | None = None
        self._owner = os.getpid()
        self._last: Diagnosis | str = _NOT_STARTED
        """The final diagnosis, or why there is none."""

    def step(self) -> None:
        """Count one unit of work, so that rates are also given per step."""
        self._steps += 1

    @property
    def diagnosis(self) -> Diagnosis:
        """So far, or after `stop` for the whole watch. Raises `StanchError` if the supervisor fails or is silent."""
        if self._owner == os.getpid():  # In a fork, the lock may be held for good.
            with self._lock:
                if self._sidecar:
                    return self._decode(self._sidecar.ask("diagnose", wire.ANSWER_SECONDS))
        if isinstance(self._last, str):
            raise StanchError(self._last)
        return self._last

    def start(self) -> "Watch":
        if self._owner != os.getpid():
            self._owner, self._lock, self._sidecar = os.getpid(), threading.Lock(), None
        with self._lock:
            if self._sidecar is None:
                sidecar = Sidecar()
                try:
                    address = sidecar.ask(json.dumps({"pid": self._owner, **self._options}), wire.ANSWER_SECONDS)
                    monkeypatching.bypass()
                    Agent(address, lambda: {meters.STEPS: self._steps} if self._steps else {}).start()
                except BaseException:
                    sidecar.end()
                    raise
                self._sidecar = sidecar
        return self

    def stop(self) -> None:
        if self._owner != os.getpid():
            return
        with self._lock:
            sidecar, self._sidecar = self._sidecar, None
            if sidecar:
                try:  # It first waits as long again for the evidence that is on its way.
                    self._last = self._decode(sidecar.ask("stop", 2 * wire.ANSWER_SECONDS))
                except StanchError as error:
                    self._last = str(error)
                    raise
                finally:
                    sidecar.end()

    def __enter__(self) -> "Watch":
        return self.start()

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(StanchError):  # That costs the diagnosis, not the program.
            self.stop()

    @staticmethod
    def _decode(fields: object) -> Diagnosis:
        return PrintableDiagnosis.of(decode(Diagnosis, fields))


def watch(*, output: str | os.PathLike[str] | None = None, trace: bool = False) -> Watch:
    """Watch this process, as a context manager or between `start()` and `stop()`.

    `output` names a recording to keep. `trace` finds allocation sites, which slows the program for a second or so.
    """
    return Watch(output=output, trace=trace)
