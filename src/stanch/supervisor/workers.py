"""The processes of a tree that have supervisors of their own, as a server's workers do with the middleware."""

import contextlib
import time
from dataclasses import replace

import psutil

from stanch.model.errors import StanchError
from stanch.model.records import History, Recording
from stanch.supervisor.remote import Remote
from stanch.supervisor.system import namespaces, outside

_REFRESH_SECONDS = 2.0  # What a worker has recorded since the last visit dies with it.
_TIME_SHARE = 0.1  # Their recordings may be long, and their supervisors share the service's CPUs.


class Workers:
    def __init__(self, root: int, trace: bool) -> None:
        self._root, self._trace = root, trace
        self._visits: dict[int, Remote] = {}
        self._histories: dict[int, list[History]] = {}
        self._asked: set[int] = set()
        self._due = 0.0

    @property
    def are_found(self) -> bool:
        return bool(self._histories)

    def has_supervisor(self, pid: int) -> bool:
        return pid in self._pids()

    def refresh(self, at_once: bool = False) -> None:
        if (start := time.monotonic()) < self._due and not at_once:
            return
        may_copy = not at_once  # Each worker's supervisor knows only of its own copies, so they are asked in turn.
        with contextlib.suppress(psutil.Error):
            for child in psutil.Process(self._root).children(recursive=True):
                if outside.is_copy(child.pid):
                    may_copy = False
                elif child.pid not in self._histories and (visit := Remote.to([child.pid])):
                    self._visits[child.pid] = visit
        for pid, visit in list(self._visits.items()):
            try:
                if may_copy and pid not in self._asked:
                    self._asked.add(pid)
                    may_copy = False
                    visit.look_now(self._trace)
                histories = [_by_own_ids(pid, history) for history in visit.recording().histories]
                self._histories = self._histories | {pid: histories}  # Another thread may be reading it.
            except (OSError, EOFError, StanchError, ValueError):  # It is metered from outside as well.
                self._visits.pop(pid).close()
        self._due = start + max(_REFRESH_SECONDS, (time.monotonic() - start) / _TIME_SHARE)

    def add_to(self, recording: Recording) -> Recording:
        """Put their histories in place of what was seen of them from outside, but for notes such as of a death."""
        own = {history.process.pid: history.process for history in recording.histories}
        theirs = [history for histories in self._histories.values() for history in histories]
        for index, history in enumerate(theirs):
            if seen := own.get(history.process.pid):
                unseen = tuple(dict.fromkeys(history.process.unseen + seen.unseen))
                theirs[index] = replace(history, process=replace(history.process, unseen=unseen))
        others = [history for history in recording.histories if not self.has_supervisor(history.process.pid)]
        return Recording(recording.run, (*others, *theirs))

    def close(self) -> None:
        for visit in self._visits.values():
            visit.close()

    def _pids(self) -> set[int]:
        return {history.process.pid for histories in self._histories.values() for history in histories}


def _by_own_ids(pid: int, history: History) -> History:
    """A supervisor in a container knows its processes by other ids."""
    inner = history.process.pid
    if history.process.is_root:
        own = pid
    else:
        own = inner if namespaces.inner_pid(pid) == pid else namespaces.outer_pid(pid, inner) or inner
    return replace(history, process=replace(history.process, pid=own))
