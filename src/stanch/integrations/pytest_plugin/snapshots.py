"""Take heap snapshots between tests. They stay on disk until the end, so that they do not move the meters."""

import os
import shutil
import sys
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import psutil

from stanch.model import wire
from stanch.model.records import HeapNode, Snapshot
from stanch.probe import UnavailableError, clone, snapshot
from stanch.supervisor.evidence.collector import Evidence
from stanch.supervisor.system.limits import Limit

_LEAST_DEADLINE_SECONDS = 60  # A copy that has inherited a held lock is given up after this.
_BLOCKS_PER_SECOND = 10_000  # A fiftieth of the walk's speed, for a busy machine.
_POLL_SECONDS = 0.01

_roots: list["_Root"] = []  # From here, a fixture's path is shorter than through pytest.


@dataclass(frozen=True)
class _Taken:
    path: Path
    copy: int | None
    names: dict[int, str]


class Snapshots:
    def __init__(self) -> None:
        self._folder = Path(tempfile.mkdtemp(prefix="stanch-"))
        self._evidence = Evidence(self._folder, Limit(os.getpid()))
        self._taken: list[_Taken] = []
        self.problem: str | None = None

    def take(self, named: Mapping[str, object]) -> int | None:
        """Return the snapshot's number. The `named` objects become roots."""
        for earlier in self._taken[-2:-1]:  # At most two copies live at once.
            self._wait(earlier)
        blocks = sys.getallocatedblocks()
        if not self._evidence.has_memory_for_copy(blocks):
            self.problem = "too little memory was left to take a heap snapshot safely"
            return None
        path = self._evidence.new_path()
        # Owners of native memory would take a reader's process, and cost more than a short suite does.
        path.with_suffix(".weights").write_bytes(wire.encode(None))
        _roots[:] = [type("Root", (_Root,), {})(value) for value in named.values()]
        names = dict(zip(map(id, _roots), named, strict=True))
        try:
            copy, _ = snapshot.take(str(path), _LEAST_DEADLINE_SECONDS + blocks // _BLOCKS_PER_SECOND, os.getpid())
        except UnavailableError as error:
            self.problem = str(error)
            return None
        finally:
            _roots.clear()
        self._taken.append(_Taken(path, copy, names))
        return len(self._taken) - 1

    def read(self, number: int | None) -> Snapshot | None:
        if number is None:
            return None
        taken = self._taken[number]
        self._wait(taken)
        heap, reason = (None, "the copy of the process did not finish")
        if taken.path.exists():
            heap, reason = wire.decode(taken.path.read_bytes())
        if heap is None:
            self.problem = reason
            return None
        return Snapshot(float(number), _rooted([HeapNode(*row) for row in heap[0]], taken.names), {}, 0.0)

    def close(self) -> None:
        clone.end_all()
        shutil.rmtree(self._folder, ignore_errors=True)

    def _wait(self, taken: _Taken) -> None:
        while taken.copy and not taken.path.exists() and psutil.pid_exists(taken.copy):
            time.sleep(_POLL_SECONDS)
            clone.reap()


class _Root:
    """A snapshot sums objects by type, so each named object sits in a subclass of its own."""

    def __init__(self, value: object) -> None:
        self.value = value


def _rooted(nodes: list[HeapNode], names: dict[int, str]) -> tuple[HeapNode, ...]:
    """Start each named object's paths with its name. A device's bytes count like the host's."""
    nodes = [node._replace(total_bytes=node.total_bytes + node.device_bytes) for node in nodes]
    roots: dict[int, str] = {}
    for index, node in enumerate(nodes):
        if node.parent in roots:
            nodes[index] = node._replace(parent=-1, root="module", label=roots[node.parent])
        elif node.address in names:
            roots[index] = names[node.address]
    for index in roots:
        while index >= 0:
            nodes[index] = nodes[index]._replace(total_bytes=0)
            index = nodes[index].parent
    return tuple(nodes)
