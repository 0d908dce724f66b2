"""Keep enough workers loaded, and replace each in time. Callers borrow them one call at a time."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass

from stanch.containment.devices import DeviceMeter
from stanch.containment.errors import BudgetError, WorkerError
from stanch.containment.ledger import Ledger
from stanch.containment.queueing import Line
from stanch.containment.worker import Worker

_log = logging.getLogger("stanch.contain")

_REVIEW_SECONDS = 0.004
_IDLE_REVIEW_SECONDS = 0.05
_UNREAD_STREAM_SECONDS = 5.0  # After which an endless stream that holds up other calls loses its worker.
_FIRST_RETRY_SECONDS = 0.5
_LONGEST_RETRY_SECONDS = 60.0
_MOST_FAILURES_WITHOUT_WORKER = 3
_SLOWEST_LOAD = 20  # Times the slowest so far, after which a load has hung.
_LEAST_LOAD_PATIENCE_SECONDS = 60.0


@dataclass(frozen=True)
class Stats:
    """What a contained model has done so far, and what its workers use now."""

    calls: int
    handovers: int
    stalls: int
    """Handovers during which calls had to wait."""
    crashes: int
    load_failures: int
    queued: int
    pids: tuple[int, ...]
    memory_bytes: float
    device_bytes: float | None
    budget_bytes: float
    bytes_per_second: float
    load_seconds: float


class Fleet:
    def __init__(
        self,
        recipe: bytes,
        size: int,
        budget_bytes: int,
        device_budget_bytes: int | None,
        read_ahead: Callable[[Worker], None],
    ) -> None:
        self._recipe, self._size, self._read_ahead = recipe, size, read_ahead
        self._host = Ledger(budget_bytes)
        self._device = Ledger(device_budget_bytes) if device_budget_bytes else None
        self._device_meter = DeviceMeter() if device_budget_bytes else None
        self._ledgers = [ledger for ledger in (self._host, self._device) if ledger]
        self._lock = threading.Lock()
        self._workers: list[Worker] = []
        self._stopping: list[Worker] = []
        self.line = Line(self._lock, self._take_free, self._refusal)
        self._loading = 0
        self._is_paused = self._has_stalled = False
        self._failure: Exception | None = None
        self._failures = 0
        self._retry_at = self._reviewed_at = 0.0
        self._counts: Counter[str] = Counter()
        self._closed = threading.Event()

    def start(self) -> None:
        """Load the first workers, one at a time. Raise what a factory raises."""
        self._spawn_thread(self._keep_reviewing)
        try:
            for _ in range(self._size):
                self._load(self._spawn())
                for ledger, name in zip(self._ledgers, ("budget", "device_budget"), strict=False):
                    needed = ledger.used_bytes / len(self._workers) * (self._size - 1) + ledger.load_bytes
                    if needed >= ledger.budget_bytes:
                        raise self._too_small(name, ledger, needed)
        except BaseException:
            self.close()
            raise
        if self._device and not self._device.used_bytes:
            _log.warning("device_budget is set, but neither the driver nor a framework reports device memory yet")
        elif self._device and any(worker.driver_count is None for worker in self._workers):
            _log.warning("the driver gives no figure for a worker, so device_budget leaves out each one's context")
        self._retry_at = time.monotonic()

    def give_back(self, worker: Worker, is_call: bool) -> None:
        with self._lock:
            worker.is_busy, worker.used_at = False, time.monotonic()
            self._counts["calls"] += is_call and not worker.is_broken
            if worker.is_broken or worker.is_retired or time.monotonic() - self._reviewed_at > _REVIEW_SECONDS:
                self._review()
            else:
                self.line.serve()

    def stats(self) -> Stats:
        with self._lock:
            workers = self._workers + self._stopping
            return Stats(
                **{name: self._counts[name] for name in ("calls", "handovers", "stalls", "crashes", "load_failures")},
                queued=len(self.line),
                pids=tuple(worker.pid for worker in workers),
                memory_bytes=sum(worker.memory_bytes() for worker in workers),
                device_bytes=self._device.used_bytes if self._device else None,
                budget_bytes=self._host.budget_bytes,
                bytes_per_second=self._host.bytes_per_second,
                load_seconds=self._host.load_seconds,
            )

    def close(self) -> None:
        """Refuse new calls and those in the queue, let the ones under way finish, and end every worker."""
        with self._lock:
            self._closed.set()
            self._review()
        while self._workers or self._stopping or self._loading:
            time.sleep(_REVIEW_SECONDS)
            with self._lock:
                self._review()

    def _refusal(self, wanted: Worker | None) -> Exception | None:
        if self._closed.is_set():
            return WorkerError("the contained model has been closed")
        if wanted and wanted not in self._workers:
            return WorkerError(f"worker {wanted.pid} ended in the middle of the stream")
        if self._failures >= _MOST_FAILURES_WITHOUT_WORKER and not self._serving():
            error = WorkerError(f"no worker can be loaded: {self._failure!r}")
            error.__cause__ = self._failure
            return error
        return None

    def _take_free(self, wanted: Worker | None) -> Worker | None:
        for worker in (wanted,) if wanted else () if self._is_paused else self._workers:
            if worker.is_ready and not worker.is_busy and not worker.is_broken and (wanted or not worker.is_retired):
                worker.is_busy = True
                return worker
        return None

    def _serving(self) -> list[Worker]:
        return [worker for worker in self._workers if worker.is_ready and not worker.is_retired]

    def _keep_reviewing(self) -> None:
        while not self._closed.wait(_IDLE_REVIEW_SECONDS):
            for worker in [worker for worker in self._workers if worker.is_ready]:
                self._ask_driver(worker)
            with self._lock:
                self._review()

    def _ask_driver(self, worker: Worker) -> None:
        """Never under the lock, which calls wait for."""
        if self._device_meter:
            self._device_meter.update(worker)

    def _review(self) -> None:
        now = self._reviewed_at = time.monotonic()
        self._remove_finished(now)
        loaded = [worker for worker in self._workers if worker.is_ready]
        self._host.update(now, {worker: worker.memory_bytes() for worker in loaded})
        if self._device:
            self._device.update(now, {worker: worker.device_bytes() for worker in loaded})
        if self._retry_at and not self._closed.is_set():
            self._replace_in_time(now)
        self.line.serve()

    def _remove_finished(self, now: float) -> None:
        patience = max(_LEAST_LOAD_PATIENCE_SECONDS, _SLOWEST_LOAD * self._host.load_seconds)
        for worker in list(self._workers):
            if not worker.is_ready:
                has_hung = self._retry_at and now - worker.started > patience
                worker.is_retired |= worker.memory_bytes() > self._host.budget_bytes
                if worker.is_retired or has_hung or self._closed.is_set():
                    worker.kill()
            elif worker.is_busy:
                if now - worker.used_at > _IDLE_REVIEW_SECONDS and worker.has_ended():
                    worker.hang_up()  # A child that it forked may be keeping the connection open.
            else:
                if worker.is_broken or worker.has_ended():
                    self._counts["crashes"] += 1
                    _log.warning("worker %d died or timed out, and is being replaced", worker.pid)
                elif not self._closed.is_set() and (not worker.is_retired or self._keeps_for_streams(worker, now)):
                    continue
                self._workers.remove(worker)
                self._stopping.append(worker)
                self._spawn_thread(self._stop, worker)

    def _keeps_for_streams(self, worker: Worker, now: float) -> bool:
        """A retired worker stays for its streams. If calls wait for its memory, the streams are read to their end."""
        if not worker.streams or not len(self.line) or not (self._is_paused or len(self._serving()) < self._size):
            return bool(worker.streams)
        if not worker.is_read_ahead and now - worker.used_at > _IDLE_REVIEW_SECONDS:
            worker.is_read_ahead, worker.used_at = True, now
            self._spawn_thread(self._read_ahead, worker)
        return now - worker.used_at <= _UNREAD_STREAM_SECONDS

    def _replace_in_time(self, now: float) -> None:
        serving = self._serving()
        is_leaving = len(serving) < len(self._workers) - self._loading or self._stopping
        advice = [ledger.advise() for ledger in self._ledgers]
        # After a failed load the old worker is kept, even over the budget: there may be no other.
        self._is_paused = not self._failures and any(ledger.is_full(self._loading) for ledger in self._ledgers)
        self._is_paused &= bool(self._loading or is_leaving)
        self._has_stalled |= len(self.line) > 0 and (self._is_paused or not serving)
        if self._loading or now < self._retry_at:
            return
        if len(serving) < self._size:
            if not is_leaving or all(ledger.free_bytes(1) > 0 for ledger in self._ledgers):
                self._begin_load(None)
        elif not is_leaving and set(advice) != {"wait"}:
            oldest = max(serving, key=lambda worker: max(ledger.growth_of(worker) for ledger in self._ledgers))
            if self._failures or all(ledger.free_bytes(1) >= 0 for ledger in self._ledgers):
                self._begin_load(oldest)
            elif "restart" in advice:
                level = logging.INFO if self._counts["stalls"] else logging.WARNING
                _log.log(level, "two copies do not fit in the budget: calls wait while worker %d restarts", oldest.pid)
                self._retire(oldest)
                self._has_stalled = True

    def _retire(self, worker: Worker) -> None:
        worker.is_retired = True
        self._counts["handovers"] += 1

    def _begin_load(self, replaced: Worker | None) -> None:
        self._loading += 1
        self._spawn_thread(self._load_replacement, replaced)

    def _load_replacement(self, replaced: Worker | None) -> None:
        failure = None
        try:
            self._load(self._spawn(), replaced)
        except Exception as error:
            failure = error
        with self._lock:
            self._loading -= 1
            self._failure, self._failures = failure, self._failures + 1 if failure else 0
            if failure and not self._closed.is_set():
                self._counts["load_failures"] += 1
                self._retry_at = time.monotonic() + min(
                    _FIRST_RETRY_SECONDS * 2 ** min(self._failures - 1, 10), _LONGEST_RETRY_SECONDS
                )
                _log.error("a worker failed to load, so any old one is kept, even over the budget", exc_info=failure)
            elif self._has_stalled:
                self._counts["stalls"] += 1
            self._has_stalled = False
            self._review()

    def _spawn(self) -> Worker:
        worker = Worker(self._recipe, self._device is not None)
        with self._lock:
            self._workers.append(worker)
        return worker

    def _load(self, worker: Worker, replaced: Worker | None = None) -> None:
        try:
            worker.load()
        except BaseException:
            worker.stop()
            with self._lock:
                self._workers.remove(worker)
            if worker.is_retired:
                raise self._too_small("budget", self._host, None) from None
            raise
        seconds = time.monotonic() - worker.started
        self._ask_driver(worker)
        with self._lock:
            self._host.add(worker, worker.memory_bytes(), worker.peak_bytes(), seconds)
            if self._device:
                self._device.add(worker, worker.device_bytes(), worker.device_bytes(), seconds)
            worker.is_ready = True
            if replaced in self._serving() and replaced:
                self._retire(replaced)
                grown = replaced.memory_bytes() / 1e6
                _log.info(
                    "worker %d at %.0f MB hands over to %d, loaded in %.1f s", replaced.pid, grown, worker.pid, seconds
                )

    def _stop(self, worker: Worker) -> None:
        worker.stop()
        with self._lock:
            self._stopping.remove(worker)
            for ledger in self._ledgers:
                ledger.remove(worker)
            self._review()

    def _too_small(self, name: str, ledger: Ledger, needed: float | None) -> BudgetError:
        size = f"about {needed / 1e6:,.0f} MB" if needed else "more"
        return BudgetError(
            f"{name} is {ledger.budget_bytes / 1e6:,.0f} MB, but {self._size} fresh worker(s) need {size}"
        )

    def _spawn_thread(self, work: Callable[..., None], *arguments: Hashable) -> None:
        threading.Thread(target=work, args=arguments, name="stanch-contain", daemon=True).start()
