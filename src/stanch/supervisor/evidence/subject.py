"""What the parts that gather evidence need of a watched process."""

from pathlib import Path
from typing import Any, Protocol

from stanch.model.records import Record
from stanch.supervisor.system.outside import Blind


class Subject(Protocol):
    pid: int
    outside: Blind
    working_folder: str

    @property
    def is_linked(self) -> bool: ...

    @property
    def expects_probe(self) -> bool: ...

    @property
    def is_forked(self) -> bool: ...

    def now(self) -> float: ...

    def new_path(self) -> Path: ...

    def ask(self, request: int, *arguments: object) -> Any: ...

    def record(self, record: Record) -> None: ...

    def update(self, **changes: Any) -> None: ...

    def note_unseen(self, note: str) -> None: ...
