"""Gather what the trials have shown into the typed facts that remedies match on."""

import re
from collections import Counter
from collections.abc import Iterator

from stanch.knowledge import _libraries
from stanch.knowledge._evidence import Evidence, LiveObject
from stanch.model import meters
from stanch.model.diagnosis import Finding
from stanch.model.holder_paths import HolderPath
from stanch.model.ledger import MALLOC
from stanch.model.records import History
from stanch.trials import routines
from stanch.trials.lab import Lab

_QUICK_DEVICE_SETUP_SECONDS = 8.0  # Whether a reload frees the old model is worth more of a wait.
_INVOLVED_SHARE = 0.3  # Of a trace's bytes. With less, a library's remedy could not remove most of the growth.
_ALLOCATOR = re.compile(r"(jemalloc|mimalloc|tcmalloc) in (.+)")
_BINARY = re.compile(r"[^\s]+\.(?:so|pyd|dylib|dll)[\d.]*$")


def gather(lab: Lab, findings: tuple[Finding, ...]) -> Evidence:
    first, history = findings[0], lab.trials.history("baseline")
    holder = HolderPath.parse(first.holder)
    objects = objects_towards(lab, holder)
    types = _libraries.qualified_names(first.held or "")
    for finding in findings:  # Threads are often found apart from the executors that own them.
        types |= {name for found in objects_towards(lab, HolderPath.parse(finding.holder)) for name in found.classes}
    types |= set() if objects else _libraries.qualified_names(first.holder or "")
    libraries = {*map(_libraries.of_name, types), *_makers(history), *_libraries.of_frame(binary_of(first) or "", "")}
    allocators = [found for finding in findings if (found := _ALLOCATOR.fullmatch(finding.holder or ""))]
    is_kept = allocators or any(finding.kind == "allocator" for finding in findings)
    pools = {
        name.removeprefix(meters.POOL_PREFIX)
        for name in history.samples[-1].meters
        if name.startswith(meters.POOL_PREFIX)
    }
    emptied = next((r.expression for r in lab.trials.all[0].releases if r.action == "empty"), None)
    quick_seconds = _QUICK_DEVICE_SETUP_SECONDS if first.layer == "device" else routines.REFERENCE_SECONDS
    return Evidence(
        kind=first.kind,
        layer=first.layer,
        holder=holder,
        objects=objects,
        state=tuple(found for found in _objects(lab) if found.path.root == "state" and len(found.path.steps) <= 1),
        types=frozenset(types),
        libraries=frozenset(libraries),
        versions=history.process.versions,
        allocators={found[1]: _full_path(lab, found[2]) for found in allocators},
        pools=frozenset(pools if is_kept else ()),
        has_free_heap=bool(lab.trials.stranded_per_step()) or first.holder == MALLOC,
        emptied=HolderPath.parse(emptied),
        has_quick_setup=lab.facts["has_state"] and lab.facts["setup_seconds"] < quick_seconds,
    )


def objects_towards(lab: Lab, holder: HolderPath | None) -> tuple[LiveObject, ...]:
    """Return the objects on the way to a holder, innermost first."""
    found = {found for found in _objects(lab) if holder and holder.starts_with(found.path)}
    return tuple(sorted(found, key=lambda found: -len(found.path.steps)))


def binary_of(finding: Finding) -> str | None:
    """Return the library whose globals or whose allocator hold the memory."""
    found = None if HolderPath.parse(finding.holder) else _BINARY.search(finding.holder or "")
    return found[0] if found else None


def _objects(lab: Lab) -> Iterator[LiveObject]:
    for expression, described in lab.facts.get("objects", {}).items():
        if path := HolderPath.parse(expression):
            yield from (LiveObject(path.first(count), tuple(classes), file) for count, classes, file in described)


def _makers(history: History) -> set[str]:
    """Return the libraries on the stacks that made the memory."""
    found = set()
    for trace in history.stacks:
        amounts: Counter[str] = Counter()
        for stack in trace.stacks if trace.kind != "running" else ():
            frames = [frame for frame in stack.frames if frame.owner in ("library", "native")]
            names = {name for frame in frames for name in _libraries.of_frame(frame.file, frame.function)}
            amounts.update(dict.fromkeys(names, round(stack.amount)))
        total = sum(stack.amount for stack in trace.stacks)
        found |= {name for name, amount in amounts.items() if amount >= _INVOLVED_SHARE * total}
    return found


def _full_path(lab: Lab, shortened: str) -> str:
    return next((path for path in lab.facts.get("mapped_files", ()) if path.endswith("/" + shortened)), shortened)
