"""The inputs of a trial."""

import itertools
import pickle
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from stanch.trials.runner.values import fingerprint, shape

NOT_YET = object()
"""Stands for an input that the supervisor has still to send, or one that was passed over."""

_INPUTS_DESCRIBED = 64


class Feed:
    """Starts over when the inputs run out, and keeps none of them."""

    def __init__(self, make: Callable[[], Iterable[Any]] | None, spool: str | None) -> None:
        self._make = (lambda: self._read(Path(spool))) if spool else make or itertools.count
        self._inputs = iter(self._make())
        self.is_spool_complete = False
        self.taken = 0
        self.ran_out_at: int | None = None
        self.shapes: set[object] = set()
        self.fingerprints: set[int] = set()
        self.only_shapes: set[object] | None = None

    def take(self) -> Any:
        try:
            value = next(self._inputs)
        except StopIteration:
            if not self.taken:
                raise ValueError("there are no inputs") from None
            self.ran_out_at = self.ran_out_at or self.taken
            self._inputs = iter(self._make())
            value = next(self._inputs)
        if value is NOT_YET:
            return value
        self.taken += 1
        if self.taken <= _INPUTS_DESCRIBED:
            self.shapes.add(shape(value))
            self.fingerprints.add(fingerprint(value) or self.taken)
        return value if self.only_shapes is None or shape(value) in self.only_shapes else NOT_YET

    def _read(self, spool: Path) -> Iterator[Any]:
        with spool.open("rb") as file:
            while (has_more := file.peek(1)) or not self.is_spool_complete:
                yield pickle.load(file) if has_more else NOT_YET
