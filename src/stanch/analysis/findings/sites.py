"""Sum stacks up into sites: the few frames that tell where memory was made."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from stanch import knowledge
from stanch.knowledge import cpython
from stanch.knowledge._facts import Fact
from stanch.model.diagnosis import SiteEvidence
from stanch.model.records import Frame, Stack, Stacks

MOST_FRAMES = 6
_FACT_SHARE = 0.3
_FEWEST_REPEATS = 4  # More than a step has under way at once, as a rule.
_TYPE_DEPTH = 8
_PLUMBING = re.compile(r"wrap|decorat|_impl$|(^|\.)inner$")
_UNKNOWN = "<unknown>"
_EVIDENCE: dict[str, SiteEvidence] = {"allocated": "allocated", "device": "allocated", "running": "running"}


@dataclass(frozen=True)
class Site:
    frames: tuple[str, ...]
    evidence: SiteEvidence
    share: float
    fact: Fact | None
    library: str | None
    """The native library nearest to the allocation."""
    type_name: str | None


def find(
    traces: Sequence[Stacks], kind: str, since_seconds: float, prefer_last: bool = True, bytes_per_second: float = 0.0
) -> list[Site]:
    """Return the sites in the best trace of a kind, largest first."""
    candidates = [trace for trace in traces if trace.kind == kind and trace.stacks]
    recent = [trace for trace in candidates if trace.seconds >= since_seconds]
    candidates = recent if recent or _EVIDENCE.get(kind) == "allocated" else candidates[-1:]
    if not candidates:
        return []
    trace = candidates[-1] if prefer_last else max(candidates, key=lambda trace: _amount(trace.stacks))
    groups: dict[Frame | None, list[Stack]] = defaultdict(list)
    for stack in _repeated(trace, bytes_per_second):
        groups[_innermost(stack, "user") or _innermost(stack, "library")].append(stack)
    ranked = sorted(groups.values(), key=lambda stacks: -_amount(stacks))
    if kind == "running":  # A line that only sleeps is seen often, and says nothing.
        ranked.sort(key=lambda stacks: not any(_innermost(stack, "library") for stack in stacks))
    total = _amount(trace.stacks) or 1.0
    return [_site(stacks, _EVIDENCE.get(kind, "started"), _amount(stacks) / total) for stacks in ranked]


def _repeated(trace: Stacks, bytes_per_second: float) -> Sequence[Stack]:
    """A few large blocks that were in use as the window closed can outweigh the many small ones of a slow leak."""
    repeated = [stack for stack in trace.stacks if stack.count >= _FEWEST_REPEATS]
    is_enough = _amount(repeated) >= _FACT_SHARE * bytes_per_second * trace.duration_seconds > 0
    return repeated if is_enough else trace.stacks


def _site(stacks: list[Stack], evidence: SiteEvidence, share: float) -> Site:
    by_call: dict[Frame | None, list[Stack]] = defaultdict(list)
    facts: Counter[Fact | None] = Counter()
    for stack in stacks:
        by_call[_innermost(stack, "library")].append(stack)
        text = "\n".join(f"{frame.file} {frame.function}" for frame in stack.frames)
        facts[knowledge.about("frames", text)] += round(stack.amount)
    heaviest = max(max(by_call.values(), key=_amount), key=lambda stack: stack.amount)
    fact = next((f for f, amount in facts.most_common() if f and amount >= _FACT_SHARE * _amount(stacks)), None)
    native = _innermost(heaviest, "native")
    type_name = cpython.type_made_by([frame.function for frame in heaviest.frames[:_TYPE_DEPTH]])
    return Site(telling(heaviest.frames), evidence, share, fact, native and _library(native), type_name)


def telling(frames: Sequence[Frame], is_whole: bool = False) -> tuple[str, ...]:
    """Return the user's line, then the way into the library and the end of the way, in Python and in native code.

    The whole of a stack has the user's callers too.
    """
    inward = [frame for frame in reversed(frames) if frame.owner != "interpreter" and "runpy" not in frame.file]
    users = [frame for frame in inward if frame.owner == "user"]
    # The user's code may be a callback of a library that other code of the user's has called.
    caller = next((a for a, b in zip(inward[-2::-1], inward[::-1], strict=False) if a.owner == "user" != b.owner), None)
    inside = inward[inward.index(caller) :] if caller else inward[len(inward) - len(users) :] if users else inward
    python = [frame for frame in inside if frame.owner == "library"]
    python = [frame for frame in python if not _PLUMBING.search(frame.function)] or python
    native = [frame for frame in inside if frame.owner == "native"]
    native = [frame for frame in native if frame.function != _UNKNOWN] or native
    by_importance = [*users[-1:], *python[-1:], *native[-1:], *python[:1], *native[:1], *native[-2:], *python[-3:]]
    chosen = list(dict.fromkeys(by_importance))[:MOST_FRAMES]
    ordered = users[-1:] + [frame for frame in inside if frame in chosen]
    callers = users[-MOST_FRAMES:-1] if is_whole else []
    return tuple(dict.fromkeys(map(_describe, callers + ordered)))[: MOST_FRAMES + len(callers)]


def _describe(frame: Frame) -> str:
    if frame.owner == "native" and not frame.line:
        return f"{_library(frame)} {frame.function}".removesuffix(" " + _UNKNOWN)
    return f"{frame.file}:{frame.line} {frame.function}"


def _library(frame: Frame) -> str:
    return frame.file if ".so" in PurePosixPath(frame.file).name else frame.file.rpartition("/")[0] or frame.file


def _innermost(stack: Stack, owner: str) -> Frame | None:
    return next((frame for frame in stack.frames if frame.owner == owner), None)


def _amount(stacks: Sequence[Stack]) -> float:
    return sum(stack.amount for stack in stacks)
