"""What is put on trial: a file or a function, and its inputs."""

import json
import pickle
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cloudpickle

from stanch.model import paths, pickling
from stanch.model.errors import StanchError
from stanch.supervisor.launch.target import check_syntax
from stanch.trials import pythons

_MOST_SPOOL_BYTES = 1 << 30
_FILLING_SECONDS = 0.05
_LONGEST_LINE = 16 << 20
_JSON_LINES = (".jsonl", ".ndjson")
_OTHER_FORMATS = (".json", ".csv", ".tsv", ".parquet", ".xlsx")


class NotSendableError(Exception):
    """The step or its inputs cannot be run in another process."""


class Spool:
    """Inputs that only this process can make. They are pickled to a file, a little ahead of the trials' need."""

    def __init__(self, inputs: Iterable[Any], path: Path) -> None:
        self.path = path
        self.is_complete = False
        self._inputs = iter(inputs)
        self._count = 0
        self._unsent: list[Any] = []
        path.touch()

    def replay(self) -> Iterator[Any]:
        """Yield every input from the first, in this process."""
        with self.path.open("rb") as file:
            while file.peek(1):
                yield pickle.load(file)
        yield from self._unsent
        yield from self._inputs

    def fill(self, count: int) -> None:
        deadline = time.monotonic() + _FILLING_SECONDS
        with self.path.open("ab") as file:
            while self._count < count and not self.is_complete:
                for value in self._inputs:
                    self._unsent = [value]
                    file.write(dumps(value))
                    self._unsent = []
                    self._count += 1
                    self.is_complete = file.tell() >= _MOST_SPOOL_BYTES
                    break
                else:
                    self.is_complete = True
                if time.monotonic() > deadline:
                    return


@dataclass(frozen=True)
class Workload:
    name: str
    path: Path
    is_pickled: bool
    import_path: list[str]
    spool: Spool | None
    python: pythons.Python = field(default_factory=pythons.own)


def from_file(path: Path, inputs_file: Path | None, folder: Path, python: Path | None = None) -> Workload:
    """With `python`, the trials run on that interpreter and with its packages, in place of stanch's own."""
    runner = pythons.at(python) if python else pythons.own()
    if python is None:
        check_syntax(path)
    elif not path.is_file():  # Its syntax may be newer than this Python's, so the trial is left to check that.
        raise StanchError(f"cannot read {path}: no such file")
    spool = None
    if inputs_file:
        if not sum(1 for _ in read_inputs(inputs_file)):
            raise StanchError(f"{inputs_file} has no inputs")
        spool = Spool(read_inputs(inputs_file), folder / "inputs")
    # As `python WORKLOAD.py` would have it.
    return Workload(path.name, path.resolve(), False, [str(path.resolve().parent), *runner.import_path], spool, runner)


def from_function(step: Callable[[Any], Any], spool: Spool, folder: Path) -> Workload:
    path = folder / "step"
    module = sys.modules.get(getattr(step, "__module__", None) or "")
    try:
        path.write_bytes(_dumps_by_value(step, module))
    except NotSendableError:
        path.write_bytes(dumps(step))
    return Workload(name_of(step), path, True, list(sys.path), spool)


def name_of(step: Callable[..., Any]) -> str:
    return getattr(step, "__name__", type(step).__name__)


def _dumps_by_value(step: Callable[[Any], Any], module: Any) -> bytes:
    """A function of the user's goes with its globals as they are now, which importing its module would not give."""
    if module is None or paths.is_library(getattr(module, "__file__", None) or "<builtin>"):
        return dumps(step)
    cloudpickle.register_pickle_by_value(module)
    try:
        return dumps(step)
    finally:
        cloudpickle.unregister_pickle_by_value(module)


def dumps(value: object) -> bytes:
    try:
        return pickling.dumps(value)
    except Exception as error:
        raise NotSendableError(f"it or an input cannot be pickled ({type(error).__name__})") from error


def read_inputs(path: Path) -> Iterator[Any]:
    """Yield a file's lines, as text or, for JSON Lines, parsed. Blank lines and trailing spaces are dropped."""
    if path.suffix.lower() in _OTHER_FORMATS:
        raise StanchError(
            f"{path}: --inputs takes lines of text, or JSON Lines in a .jsonl file, and not {path.suffix}"
        )
    if path.exists() and not path.is_file():
        raise StanchError(f"{path} is not a regular file, and the inputs are read more than once")
    number = 0
    try:
        with path.open(encoding="utf-8-sig") as file:
            for number, line in enumerate(iter(lambda: file.readline(_LONGEST_LINE), ""), 1):
                if "\0" in line:
                    raise StanchError(f"{path}:{number}: holds a NUL character. Save the file as UTF-8 text.")
                if len(line) == _LONGEST_LINE:
                    raise StanchError(f"{path}:{number}: a line may have up to {_LONGEST_LINE >> 20} Mi characters")
                if line.strip():
                    yield json.loads(line) if path.suffix.lower() in _JSON_LINES else line.rstrip()
    except OSError as error:
        raise StanchError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise StanchError(f"{path} is not UTF-8. Save it again with that encoding.") from None
    except (ValueError, RecursionError) as error:
        raise StanchError(f"{path}:{number}: not JSON: {getattr(error, 'msg', type(error).__name__)}") from None
