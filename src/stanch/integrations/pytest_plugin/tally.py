"""Add up what each test gained, and take a snapshot after those that gained enough."""

import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from stanch.analysis.suite import Suspect, blame
from stanch.integrations.pytest_plugin.snapshots import Snapshots
from stanch.model.suite import LEAST_KEPT_BYTES, Keeper, SuiteResult

_MOST_RANKED = 10  # After so many suspects, only one that ranks among them is worth a walk of the whole heap.
_LEAST_SPREAD_BYTES = (
    5 * LEAST_KEPT_BYTES
)  # A whole suite warms up this much in caches that are each too small to name.
_BYTES_PER_FILE_BYTE = 4  # What a module's objects take, for each byte of its file.
_TESTS_NAMED = 3


@dataclass(frozen=True)
class _Look:
    snapshot: int | None
    tests: int
    falls: int


@dataclass
class _Gain:
    """Of all the runs of one test since it was last looked at."""

    since: _Look
    runs: int = 0
    bytes: float = 0.0
    imported: set[str] = field(default_factory=set)
    import_bytes: float = 0.0
    dropped_bytes: float = 0.0

    @property
    def is_suspect(self) -> bool:
        return self.bytes - self.import_bytes >= LEAST_KEPT_BYTES


class Tally:
    def __init__(self, roots: Callable[[], Mapping[str, object]]) -> None:
        self._roots = roots
        self._snapshots = Snapshots()
        self._gains: dict[str, _Gain] = {}
        self._suspects: list[tuple[str, _Gain, _Look]] = []
        self._passed_over: list[str] = []
        self._falls: list[float] = []
        self._modules = set(sys.modules)
        self._tests = 0
        self.failed = 0
        self._first = self._look = self._take()

    def add(self, test: str, size_bytes: float) -> None:
        self._tests += 1
        if -size_bytes >= LEAST_KEPT_BYTES / 2:
            self._falls.append(-size_bytes)
        gain = self._gains.setdefault(test, _Gain(self._look))
        gain.runs += 1
        gain.bytes += size_bytes
        if imported := self.new_modules():
            gain.imported |= imported
            gain.import_bytes += min(max(size_bytes, 0.0), _BYTES_PER_FILE_BYTE * sum(map(_file_bytes, imported)))

    def new_modules(self) -> set[str]:
        """Return those that were imported since the last call."""
        if len(sys.modules) == len(self._modules):
            return set()
        earlier, self._modules = self._modules, set(sys.modules.copy())
        return self._modules - earlier

    def note_dropped(self, size_bytes: float) -> None:
        """The last test was measured while pytest still held its own fixtures, and this much went with them."""
        if self._suspects and self._suspects[-1][2].tests == self._tests + self.failed:
            self._suspects[-1][1].dropped_bytes = size_bytes

    def consider(self, test: str, settle: Callable[[], float]) -> None:
        """The test's runs are over, for now."""
        gain = self._gains.get(test)
        if gain and gain.is_suspect:
            gain.bytes += settle()
        if gain and gain.is_suspect:
            del self._gains[test]
            rivals = [name for name, other, _ in self._suspects if other.bytes >= gain.bytes or name == test]
            if len(rivals) < _MOST_RANKED:
                self._look = self._take()
                self._suspects.append((test, gain, self._look))
            elif test in rivals:  # Its runs are shuffled among other tests': its last snapshot speaks for these too.
                earlier = next(other for name, other, _ in reversed(self._suspects) if name == test)
                earlier.runs, earlier.bytes = earlier.runs + gain.runs, earlier.bytes + gain.bytes
            else:
                self._passed_over.append(test)

    def take_last_look(self) -> None:
        """Call this while the session's fixtures still live."""
        is_needed = self._spread().bytes >= _LEAST_SPREAD_BYTES
        is_needed |= any(self._suspect(*entry).may_be_released for entry in self._suspects)
        if is_needed and self._look.tests < self._tests + self.failed:
            self._look = self._take()

    def finish(self) -> SuiteResult:
        try:
            self.take_last_look()  # For a run that was stopped early.
            keepers = self._keepers()
        finally:
            self._snapshots.close()
        unseen = []
        if self._snapshots.problem and keepers:
            unseen.append(f"some holders, since {self._snapshots.problem}.")
        if self._passed_over:
            unseen.append(f"smaller gains were not looked into, in {_some(self._passed_over)}.")
        named = {keeper.test for keeper in keepers}
        importers = {test: gain for test, gain, _ in self._suspects if test not in named} | self._gains
        if tests := [test for test, gain in importers.items() if gain.imported and gain.bytes >= LEAST_KEPT_BYTES]:
            unseen.append(f"what was kept cannot be told from what was imported, in {_some(tests)}.")
        return SuiteResult(self._tests, self.failed, tuple(keepers), tuple(unseen))

    def _keepers(self) -> list[Keeper]:
        cases = [(self._suspect(test, gain, look), gain.since, look) for test, gain, look in self._suspects]
        if (spread := self._spread()).bytes >= _LEAST_SPREAD_BYTES:
            cases.append((spread, self._first, self._look))
        keepers = []
        for suspect, start, end in cases:
            before, after = self._snapshots.read(start.snapshot), self._snapshots.read(end.snapshot)
            last = self._snapshots.read(self._look.snapshot) if suspect.may_be_released else None
            if before and after:
                keepers.append(blame(suspect, before, after, end.tests - start.tests, last))
            elif not suspect.imported:
                keepers.append(Keeper(suspect.test, suspect.runs, suspect.bytes))
        return list(filter(None, keepers))

    def _suspect(self, test: str, gain: _Gain, look: _Look) -> Suspect:
        falls = self._falls[look.falls :]
        return Suspect(test, gain.runs, gain.bytes, frozenset(gain.imported), falls, gain.dropped_bytes)

    def _spread(self) -> Suspect:
        gains = [gain for gain in self._gains.values() if not gain.imported and gain.bytes > -LEAST_KEPT_BYTES]
        return Suspect(None, sum(gain.runs for gain in gains), sum(gain.bytes for gain in gains))

    def _take(self) -> _Look:
        return _Look(self._snapshots.take(self._roots()), self._tests + self.failed, len(self._falls))


def _file_bytes(module: str) -> int:
    """Read the file's name without running the code of a module that is loaded lazily."""
    try:
        return os.stat(object.__getattribute__(sys.modules[module], "__file__")).st_size
    except (KeyError, AttributeError, OSError, TypeError, ValueError):
        return 0


def _some(tests: list[str]) -> str:
    more = len(tests) - _TESTS_NAMED
    return ", ".join(tests[:_TESTS_NAMED]) + (f" and {more} more" if more > 0 else "")
