"""The probe's one thread. It sleeps until the supervisor asks for something."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import atexit
import ctypes
import os
import sys
import threading  # noqa: F401 (it takes whichever thread imports it first for the main one, and memray imports it)
from _thread import get_ident, start_new_thread
from time import sleep

from stanch.model import wire
from stanch.probe import UnavailableError, describe_failure, fork_warning, native, origins, snapshot, window
from stanch.probe.channel import Channel
from stanch.probe.sampler import Sampler
from stanch.probe.steps import StepCounter

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_CONNECT_DELAY_SECONDS = 0.1  # A child that is gone sooner costs the supervisor nothing.
_CONNECTIONS = 3  # A program may close the probe's descriptor along with its own, as daemons do.


class Agent:
    def __init__(self, address: str, step: str | None) -> None:
        self._address = address
        self._steps = StepCounter(step) if step else None
        self._channel: Channel | None = None

    def start(self, forked: bool = False) -> None:
        """Start a thread that `threading` does not list and that no signal is delivered to."""
        self._main_thread = get_ident()
        if sys.platform == "win32":
            start_new_thread(self._run, (forked,))
            return
        mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals())
        try:
            start_new_thread(self._run, (forked,))
        finally:
            _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)

    def restart_in_child(self) -> None:
        self._disconnect()
        try:
            self.start(forked=True)
        except RuntimeError:
            return  # No thread to be had: the child is metered from outside.

    def _disconnect(self) -> None:
        channel, self._channel = self._channel, None
        if channel:
            channel.close()

    def _run(self, forked: bool) -> None:
        _hide_from_tracers()
        for _ in range(_CONNECTIONS):
            try:
                sleep(_CONNECT_DELAY_SECONDS)
                self._channel = Channel(self._address)
                self._channel.send(wire.encode((os.getpid(), forked)))
                self._serve(self._channel)
            except BaseException:
                window.close()
                self._disconnect()

    def _serve(self, channel: Channel) -> None:
        handlers: dict[str, Callable[..., object]] = {
            wire.SAMPLE: Sampler(self._main_thread, self._steps).sample,
            wire.SNAPSHOT: snapshot.take,
            wire.OPEN_WINDOW: window.open,
            wire.CLOSE_WINDOW: window.close,
            wire.ORIGINS: origins.report,
        }
        while True:
            request, *arguments = wire.decode(channel.receive())
            fork_warning.restore()
            snapshot.reap()
            try:
                answer = wire.encode((handlers[request](*arguments), None))
            except UnavailableError as error:
                answer = wire.encode((None, str(error)))
            except Exception as error:
                answer = wire.encode((None, describe_failure(error)))
            channel.send(answer)


def _hide_from_tracers() -> None:
    """From 3.12, profilers and coverage tools see every thread unless it says that it is itself a tracer."""
    if sys.version_info >= (3, 12):
        native.interpreter("PyThreadState_EnterTracing", None, ctypes.c_void_p)(native.current_thread_state())


def start() -> None:
    agent = Agent(os.environ[wire.ADDRESS_VARIABLE], os.environ.get(wire.STEP_VARIABLE))
    atexit.register(window.close_for_good)
    if sys.platform != "win32":
        os.register_at_fork(before=window.suspend, after_in_parent=window.resume, after_in_child=window.reset)
        os.register_at_fork(before=fork_warning.silence, after_in_child=agent.restart_in_child)
    agent.start()
