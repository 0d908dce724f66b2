"""The supervisor's process for `stanch.watch`. It answers each line on its input with a line of JSON."""

import contextlib
import json
import math
import os
import sys
import threading
import time
from pathlib import Path
from typing import Any

from stanch.analysis.verdict import diagnose
from stanch.integrations.announcer import announce_leak
from stanch.model import wire
from stanch.model.debug import describe_failure
from stanch.model.errors import StanchError
from stanch.model.records import Run
from stanch.recording.writer import Writer
from stanch.supervisor.evidence.investigator import Depth
from stanch.supervisor.system import outside
from stanch.supervisor.tree import Supervisor

_POLL_SECONDS = 0.5


def main() -> None:
    os.environ["PYTHONPATH"] = os.pathsep.join(sys.path)  # For its readers: only the server may know where stanch is.
    try:
        _supervise(json.loads(sys.stdin.readline()))
    except StanchError as error:
        _answer(None, str(error))
    except Exception as error:
        _answer(None, describe_failure(error, "stanch's supervisor"))
    os._exit(0)  # A thread may still be reading the input.


def _supervise(options: dict[str, Any]) -> None:
    run = Run(outside.of(options["pid"]).name() or "python", "stanch.watch")
    writer = Writer(options["output"] and Path(options["output"]), run)
    supervisor = Supervisor(writer, Depth(windows=math.inf if options["trace"] else 0))
    supervisor.start(options["pid"])
    stopping, asked_to_stop = threading.Event(), threading.Event()
    if options["announce"]:
        threading.Thread(target=announce_leak, args=(writer, stopping), daemon=True).start()

    def serve() -> None:
        for line in sys.stdin:
            if line == "stop\n":
                asked_to_stop.set()
                break
            try:
                _answer(diagnose(writer.recording()))
            except Exception as error:  # The recording goes on.
                _answer(None, describe_failure(error, "stanch's supervisor"))
        stopping.set()

    _answer(supervisor.address)
    threading.Thread(target=serve, daemon=True).start()
    while supervisor.is_watching() and not stopping.wait(_POLL_SECONDS):
        pass
    if options["last_look"] and asked_to_stop.is_set():
        supervisor.look_now(trace=False)
        time.sleep(_POLL_SECONDS)
    threading.Timer(wire.ANSWER_SECONDS, supervisor.evidence.abandon).start()
    supervisor.finish()
    writer.close()
    if asked_to_stop.is_set():
        _answer(diagnose(writer.recording()))


def _answer(result: object, reason: str | None = None) -> None:
    with contextlib.suppress(OSError):
        print(wire.ANSWER_MARK + json.dumps([result, reason], default=vars), flush=True)
