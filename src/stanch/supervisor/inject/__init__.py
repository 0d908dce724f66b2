"""Load the probe into a running Python."""

import marshal
import os
import platform
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

import stanch
from stanch.model.errors import StanchError
from stanch.supervisor.inject import planning, ptrace, stub
from stanch.supervisor.inject.planning import NotPythonError as NotPythonError
from stanch.supervisor.shared_folder import SharedFolder
from stanch.supervisor.system import outside, rights

_STOP_SECONDS = 20.0  # A thread in an uninterruptible wait cannot be stopped. Ending the tracer lets it go.
_CONNECT_SECONDS = 30.0  # The probe needs the GIL some hundreds of times to load, and waits its turn for each.
_POLL_SECONDS = 0.02
_FAILURE_BYTES = 200


def inject(pid: int, folder_for: Callable[[int], SharedFolder], is_over: Callable[[], bool]) -> float | None:
    """Wait until `is_over`, and return the longest stop if that is known. Raises `StanchError` with the reason."""
    try:
        if sys.platform == "linux" and platform.machine() == "x86_64":
            planning.plan(pid, "")  # So that nothing is written for a process that is refused.
            script, failure = _script(pid, folder_for(pid), stub.WAS_COLLECTING)
            stop_seconds = _start_thread(planning.plan(pid, script))
        else:
            stop_seconds, failure = None, _ask_interpreter(pid, folder_for)
    except (PermissionError, psutil.AccessDenied):
        raise StanchError(f"no right to trace it. {rights.to_trace(pid)}") from None
    except (ProcessLookupError, FileNotFoundError, psutil.NoSuchProcess):
        raise StanchError("it has ended") from None
    except OSError as error:
        raise StanchError(f"the system refused ({error.strerror})") from None
    deadline = time.monotonic() + _CONNECT_SECONDS
    while not is_over():
        if (reason := _read_failure(failure)).endswith("\n"):
            raise StanchError(reason.strip())
        if time.monotonic() > deadline:
            raise StanchError(f"the probe has not started in {_CONNECT_SECONDS:.0f} s: native code may hold the GIL")
        time.sleep(_POLL_SECONDS)
    return stop_seconds


def _script(pid: int, folder: SharedFolder, was_collecting: str) -> tuple[str, Path]:
    failure = folder.place_for(pid, f"failure-{pid}")
    failure.here.unlink(missing_ok=True)
    arguments = folder.boot_file(), stanch.__version__, folder.address, outside.is_fork(pid), failure.there
    source = Path(__file__).with_name("loader.py").read_text("utf-8")
    return f"{source}\nmain({was_collecting}, *{arguments!a})\n", failure.here


def _read_failure(path: Path) -> str:
    try:
        # The folder is another user's, who could leave a link to a file that only stanch may read.
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | getattr(os, "O_NOFOLLOW", 0))) as file:
            return file.read(_FAILURE_BYTES).decode(errors="replace")
    except OSError:
        return ""


def _start_thread(plan: ptrace.Plan) -> float:
    try:
        is_started, stop_seconds = _trace_in_child(plan)
    except PermissionError:
        # Yama lets only a process's ancestors trace it. Its parent must not, since `wait` would report the stop.
        if os.getpid() not in [parent.pid for parent in psutil.Process(plan.pid).parents()[1:]]:
            raise
        with ThreadPoolExecutor(1) as tracer:  # A tracer's end lets go of whatever it holds.
            is_started, stop_seconds = tracer.submit(ptrace.start_thread, plan).result()
    if not is_started:
        raise StanchError(
            f"for {plan.patience_seconds:.0f} s every thread was inside native code, where stopping it is not safe"
        )
    return stop_seconds


def _trace_in_child(plan: ptrace.Plan) -> tuple[bool, float]:
    try:
        output = subprocess.run(
            [sys.executable, "-I", "-S", ptrace.__file__],
            input=marshal.dumps(tuple(plan)),
            capture_output=True,
            timeout=_STOP_SECONDS,
            start_new_session=True,
            check=True,
        ).stdout
    except subprocess.TimeoutExpired:
        raise StanchError("its thread could not be stopped") from None
    except subprocess.CalledProcessError as error:
        raise StanchError(f"stanch's tracer ended with status {error.returncode}") from None
    result, number = marshal.loads(output)
    if result is None:
        raise OSError(number, os.strerror(number))
    is_started, stop_seconds = result
    return is_started, stop_seconds


def _ask_interpreter(pid: int, folder_for: Callable[[int], SharedFolder]) -> Path:
    """The process runs the script in its main thread, the next time that that runs Python code."""
    if sys.version_info < (3, 14):
        raise StanchError("except on x86-64 Linux, both it and stanch must run the same Python, 3.14 or later")
    else:  # noqa: RET506  For mypy, which knows one version at a time.
        folder = folder_for(pid)
        script, failure = _script(pid, folder, "(gc.isenabled(), gc.disable())[0]")
        try:
            sys.remote_exec(pid, folder.publish(f"load-{pid}.py", script))
        except RuntimeError as error:
            raise StanchError("it must run Python {}.{} ({error})".format(*sys.version_info, error=error)) from None
        return failure
