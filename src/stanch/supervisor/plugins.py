"""Find other packages' adapters here, and send them to each probe: to list entry points would slow its start."""

import importlib.util
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path

from stanch import knowledge
from stanch.model import wire
from stanch.model.debug import describe_failure
from stanch.supervisor.evidence.subject import Subject
from stanch.supervisor.link import RefusedError

GROUP = "stanch.adapters"


def introduce(subject: Subject) -> None:
    """Give a new probe the adapters, and note the plug-ins that cannot be used."""
    adapters, failures = _adapters()
    for failure in (*failures, *knowledge.load().failures):
        subject.note_unseen(failure)
    try:
        if adapters:
            subject.ask(wire.ADAPTERS, adapters)
    except RefusedError as reason:
        subject.note_unseen(f"What plug-ins' adapters meter: {reason}.")


@cache
def _adapters() -> tuple[list[tuple[str, str, bytes]], list[str]]:
    """An entry's name is the library's module, and its value the adapter's, which is read and not imported."""
    found, failures = [], []
    for entry in entry_points(group=GROUP):
        try:
            spec = importlib.util.find_spec(entry.module)
            if spec is None or spec.origin is None:
                raise ModuleNotFoundError(entry.module)
            source = Path(spec.origin).read_bytes()
            compile(source, spec.origin, "exec", dont_inherit=True)
            found.append((entry.name, spec.origin, source))
        except (Exception, SystemExit) as error:
            failures.append(f"What the plug-in's adapter for {entry.name} meters: {describe_failure(error, 'it')}.")
    return found, failures
