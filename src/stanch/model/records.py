"""What was measured: the contents of a recording."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

Condition = Literal["baseline", "long", "reference", "repeats", "old-shapes", "new-threads", "reloads", "remedy"]
Ending = Literal["enough", "time", "memory", "exhausted", "hung", "crashed", "failed"]
Uncompared = Literal["none", "unreadable", "varying", "too few"]

Root = Literal[
    "",
    "module",  # A module or class of the user.
    "library",  # One that is installed.
    "frame",
    "library frame",
    "native",  # Objects that the gc tracks, and that only native code refers to.
    "garbage",
    "rest",  # The roots that are too light to be listed.
    "globals",  # From here on, a root is an account of blocks, with nothing below it.
    "threads",
    "lost",
    "type",  # All the objects of one type, where there was no walk to find paths.
    "allocator",  # One whose blocks cannot be read, so that its used and its free memory are together.
    "free",
    "files",
    "shared",
    "unexplained",
]


class Frame(NamedTuple):
    file: str
    """A shortened source path or, for native code without source information, a library's file name."""
    line: int
    function: str
    owner: Literal["user", "library", "native", "interpreter"]


@dataclass(frozen=True)
class Sample:
    seconds: float
    meters: dict[str, float]


class HeapNode(NamedTuple):
    """All the objects of one type that one path leads to. A parent comes before its children."""

    parent: int
    """An index into the snapshot's nodes, or -1 for a root."""
    label: str
    """For a root, its name. Otherwise the step from the parent: `.name`, `["key"]`, `[*]`, or empty."""
    type_name: str
    root: Root
    members: int
    address: int
    """The first member's, which identifies a lone object across snapshots."""
    total_bytes: int
    """Of the members and of all that is reached through them first."""
    total_objects: int
    items: int
    """How many entries or references the members have."""
    limit: int | None
    """The most entries that they will keep."""
    oldest: int
    """A lone queue's first entry's address, which changes while the queue is served. Otherwise 0."""
    device_bytes: int
    """Like `total_bytes`, for the memory on devices."""
    detail: str
    """For tensors on a device, the first one's dtype, shape and device."""
    native_bytes: int = 0
    """The part of `total_bytes` that is behind extensions' objects."""
    untouched_bytes: int = 0
    """Reserved beyond `total_bytes`, and not yet resident."""
    released_bytes: int = 0
    """Of the native blocks in the last ledger, those that have gone since. From a sample."""
    classes: str = ""
    """The commonest C++ classes behind objects of this type."""
    kept_at: tuple[str, ...] = ()
    """The statements that add to it, for the containers that have gained the most."""


@dataclass(frozen=True)
class Snapshot:
    seconds: float
    nodes: tuple[HeapNode, ...]
    threads: dict[str, int]
    """How many threads there are of each kind."""
    pause_seconds: float
    modules: int = 0
    """How many had been imported."""
    is_ledger: bool = False
    """Its sizes are those of the resident blocks, and its roots add up to the process's memory."""


@dataclass(frozen=True)
class Stack:
    frames: tuple[Frame, ...]
    """Innermost first."""
    amount: float
    """Bytes for `allocated`, a count for the other kinds."""
    count: int


@dataclass(frozen=True)
class Stacks:
    """Where memory that stayed was `allocated` (also on a `device`), where `threads` or `descriptors` were started,
    or, as the weakest evidence, where the program was `running` when its memory rose."""

    kind: Literal["allocated", "device", "threads", "descriptors", "running"]
    seconds: float
    duration_seconds: float
    stacks: tuple[Stack, ...]


@dataclass(frozen=True)
class PeakLook:
    """Taken when a process had more resident memory than ever before, or was ending with a `MemoryError`."""

    seconds: float
    resident_bytes: float
    frames: tuple[Frame, ...]
    variables: dict[str, int]
    """Estimates of the largest variables' bytes."""
    is_memory_error: bool = False


@dataclass(frozen=True)
class Process:
    pid: int
    name: str
    """The script, module or executable, without arguments."""
    is_root: bool
    trial: int | None = None
    forked: bool = False
    probed: bool = False
    has_grown: bool = False
    versions: dict[str, str] = field(default_factory=dict)
    descriptor_limit: int | None = None
    exit_status: int | None = None
    """Of a child, where it is known."""
    address_space_limit: int | None = None
    descriptor_kinds: dict[str, int] = field(default_factory=dict)
    """The descriptors gained since growth was first seen, by kind."""
    unseen: tuple[str, ...] = ()
    """What could not be measured, and why."""


Record = Sample | Snapshot | Stacks | PeakLook


@dataclass(frozen=True)
class History:
    process: Process
    samples: tuple[Sample, ...]
    snapshots: tuple[Snapshot, ...] = ()
    stacks: tuple[Stacks, ...] = ()
    peak_looks: tuple[PeakLook, ...] = ()


@dataclass(frozen=True)
class Release:
    """How far each meter fell when a trial let go of something."""

    action: Literal["collect", "empty", "drop"]
    expression: str
    freed: dict[str, float]


@dataclass(frozen=True)
class Trial:
    condition: Condition
    summary: str = ""
    change: str = ""
    is_for_free_heap: bool = False
    ending: Ending | None = None
    error: str | None = None
    """An exception's type."""
    exit_status: int | None = None
    stuck_at: Frame | None = None
    steps: int = 0
    failures: int = 0
    inputs_ran_out_at: int | None = None
    distinct_inputs: int = 0
    distinct_shapes: int = 0
    results_changed: bool | None = None
    releases: tuple[Release, ...] = ()
    uncompared: Uncompared | None = None
    """Why `results_changed` is unknown."""
    unseen: tuple[str, ...] = ()


@dataclass(frozen=True)
class Run:
    program: str
    command: str
    """How stanch was started, without the program's arguments."""
    limit_bytes: int | None = None
    limit_source: Literal["cgroup", "machine"] | None = None
    exit_status: int | None = None
    """Negative for a signal. `None` while the program runs, or if stanch was killed first."""
    out_of_memory: bool = False
    trials: tuple[Trial, ...] = ()
    untried: tuple[str, ...] = ()
    """The remedies and conditions that there was no time for."""


@dataclass(frozen=True)
class Recording:
    run: Run
    histories: tuple[History, ...]
