"""The probe's one thread. It sleeps until the supervisor asks for something."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import atexit
import os
import sys
from _thread import allocate_lock
from functools import partial
from os import getpid  # Bound now: the program may patch or mock `os`.

from stanch.model import wire
from stanch.model.debug import describe_failure
from stanch.probe import (
    UnavailableError,
    adapters,
    clone,
    collector,
    fork_warning,
    frameworks,
    mailbox,
    origins,
    snapshot,
    tracers,
    variables,
    versions,
    window,
)
from stanch.probe.adapters import torch_devices
from stanch.probe.channel import Channel, DescriptorLostError
from stanch.probe.sampler import Sampler
from stanch.probe.steps import StepCounter

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from stanch.probe.sampler import Steps

_CONNECT_DELAY_SECONDS = 0.1  # A child that is gone sooner costs the supervisor nothing.
_CONNECTIONS = 3  # A program may close the probe's descriptor along with its own, as daemons do.
_EXIT_SECONDS = 1.0  # The longest that the program's exit waits for an answer that is being made.
_FAREWELL = b""

on_disconnect: list[Callable[[], None]] = []
_agents: set[Agent] = set()


class Agent:
    """Serves one supervisor, in this process and its forks, until that hangs up."""

    def __init__(self, address: str, steps: Steps | None = None) -> None:
        self._address = address
        self._handlers: dict[int, Callable[..., object]] = {
            wire.SAMPLE: Sampler(steps).sample,
            wire.SNAPSHOT: snapshot.take,
            wire.OPEN_WINDOW: window.open,
            wire.CLOSE_WINDOW: window.close,
            wire.ORIGINS: origins.report,
            wire.DEVICE_WINDOW: torch_devices.switch_history,
            wire.VERSIONS: versions.report,
            wire.VARIABLES: variables.largest,
            wire.ORDER: mailbox.deliver,
            wire.ADAPTERS: adapters.add,
        }
        self._channel: Channel | None = None

    def start(self, delay_seconds: float = 0.0, forked: bool = False) -> None:
        """Start a thread that `threading` does not list and that no signal is delivered to."""
        _agents.add(self)
        self._pid, self._is_stopping = getpid(), False
        self._delay, self._running = allocate_lock(), allocate_lock()
        self._delay.acquire()
        self._running.acquire()
        work = partial(self._run, delay_seconds, forked)
        if sys.platform == "win32":
            collector.start_thread(work)
            return
        mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals())
        try:
            collector.start_thread(work, self._running.release)
        except RuntimeError:
            _agents.discard(self)
            raise
        finally:
            _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)

    def stop_at_exit(self) -> None:
        """A thread that wakes later is ended with `pthread_exit`, which aborts the process if it cannot load libgcc:
        in a chroot, or with no descriptor to spare."""
        if sys.platform == "win32" or self._pid != getpid():  # A fork from C runs no hook.
            return
        self._is_stopping = True
        self._delay.release()
        try:
            if channel := self._channel:
                channel.interrupt()
        except DescriptorLostError:
            return
        self._running.acquire(timeout=_EXIT_SECONDS)

    def restart_in_child(self) -> None:
        self._disconnect()
        try:
            self.start(_CONNECT_DELAY_SECONDS, forked=True)
        except RuntimeError:
            return  # No thread to be had: the child is metered from outside.

    def _disconnect(self) -> None:
        channel, self._channel = self._channel, None
        if channel:
            channel.close()

    def _run(self, delay_seconds: float, forked: bool) -> None:
        tracers.hide_this_thread()
        for _ in range(_CONNECTIONS):
            try:
                if not collector.wait(partial(self._delay.acquire, True, delay_seconds)):
                    self._serve(forked)
            except BaseException as error:
                if self._is_stopping:
                    break
                window.close()
                torch_devices.stop_history()
                self._disconnect()
                if not isinstance(error, DescriptorLostError):
                    break
            if self._is_stopping:
                break
        _agents.discard(self)
        if self._is_stopping:
            self._say_farewell()
        else:
            frameworks.unhook()
            for callback in on_disconnect:
                callback()
            clone.end_all()
        tracers.forget_this_thread()

    def _say_farewell(self) -> None:
        """By this the supervisor tells an exit from a death."""
        try:
            if self._channel:
                self._channel.send(_FAREWELL)
        except OSError:
            return

    def _serve(self, forked: bool) -> None:
        self._channel = Channel(self._address)
        answer = wire.encode((getpid(), forked))
        while channel := self._channel:
            channel.send(answer)
            if self._is_stopping:
                return
            answer = self._answer(channel.receive())

    def _answer(self, message: bytes) -> bytes:
        request, arguments = message[0], wire.decode(message[1:])
        tracers.hide_this_thread()
        fork_warning.restore()
        clone.reap()
        window.sweep()
        try:
            return wire.encode((self._handlers[request](*arguments), None))
        except UnavailableError as error:
            return wire.encode((None, str(error)))
        except Exception as error:
            return wire.encode((None, describe_failure(error, "the probe")))
        finally:
            if request == wire.SNAPSHOT:
                torch_devices.note_snapshot()


def _restart_in_child() -> None:
    collector.note_fork()
    tracers.forget_all()
    adapters.note_fork()
    for agent in list(_agents):
        agent.restart_in_child()


def _stop_all() -> None:
    for agent in list(_agents):
        agent.stop_at_exit()


def _silence_fork_warning() -> None:
    fork_warning.silence(len(_agents))


def start_from_environment() -> None:
    step = os.environ.get(wire.STEP_VARIABLE)
    Agent(os.environ[wire.ADDRESS_VARIABLE], StepCounter(step) if step else None).start(_CONNECT_DELAY_SECONDS)


atexit.register(window.close_for_good)
collector.at_exit.append(_stop_all)
if sys.platform != "win32":
    os.register_at_fork(before=_silence_fork_warning)  # The first to be registered runs last.
    os.register_at_fork(before=window.suspend, after_in_parent=window.resume, after_in_child=window.reset)
    os.register_at_fork(after_in_child=_restart_in_child)
