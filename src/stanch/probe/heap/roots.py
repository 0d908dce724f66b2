"""Walk from the roots, in an order that names each object by a lasting path through the user's own code."""

from __future__ import annotations

import sys
from threading import main_thread
from types import CoroutineType, ModuleType

from stanch.model import paths
from stanch.probe import frames
from stanch.probe.heap import kinds
from stanch.probe.heap.names import namespace_of_module, vocabulary

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import FrameType
    from typing import Any

    from stanch.probe.heap.forest import Forest

    Root = tuple[str, str, object]

_HEAD_START_LEVELS = 4  # A path of the user's wins over a library's that is up to this much shorter.
_OPTIMIZED = 0x1
_frames_read: dict[int, FrameType] = {}


def locals_of(frame: FrameType) -> dict[str, Any]:
    """Return a copy of a function's locals."""
    if _is_module(frame):
        return {}
    _frames_read[id(frame)] = frame
    return dict(frame.f_locals)


def forget_locals() -> None:
    """Before 3.13 a frame keeps the dict that was read, and so would keep a local alive after its deletion."""
    vocabulary.forget()
    while _frames_read:
        frame = _frames_read.popitem()[1]
        code, view = frame.f_code, frame.f_locals
        # The frame, this variable and the argument hold it, and nothing else unless the program is using `locals()`.
        if sys.version_info < (3, 13) and sys.getrefcount(view) <= 3 and frame.f_trace is None:
            for name in code.co_varnames + code.co_cellvars + code.co_freevars:
                view.pop(name, None)


def walk_from_roots(forest: Forest, tracked: list[object]) -> None:
    vocabulary.learn_loaded(tracked)
    stacks = [frames.chain(frame)[::-1] for frame in frames.of_threads().values()]
    forest.seen.update([id(frame) for stack in stacks for frame in stack], [id(sys.modules), id(vocabulary)])
    modules = list(_module_roots(forest))
    users, libraries = ([frame for frame in _by_depth(stacks) if _is_library(frame) == side] for side in (False, True))

    _add(forest, [root for root in modules if root[0] == "module"])
    # These usually last as long as the program does. Deeper frames come and go between snapshots.
    main_stack = frames.chain(frames.of_threads().get(main_thread().ident or 0))
    outermost = [frame for frame in users if frame in main_stack][:1]
    outermost += [frame for frame in _lone_coroutines(tracked) if frame not in outermost]
    _add(forest, [_frame_root(frame) for frame in outermost])
    forest.grow(_HEAD_START_LEVELS)
    _add(forest, [root for root in modules if root[0] == "library"])
    forest.grow()
    for frame in users + libraries:
        if frame not in outermost:
            _add(forest, [_frame_root(frame)])
            forest.grow()


def _lone_coroutines(tracked: list[object]) -> list[FrameType]:
    """Return the frames of the user's coroutine functions that have one call under way, such as `main`."""
    calls: dict[int, list[Any]] = {}
    for coroutine in kinds.of_type(CoroutineType, tracked):
        calls.setdefault(id(coroutine.cr_code), []).append(coroutine)
    lone = [
        first for first, *others in calls.values() if not others and not paths.is_library(first.cr_code.co_filename)
    ]
    return [coroutine.cr_frame for coroutine in lone if coroutine.cr_frame]


def _add(forest: Forest, roots: list[Root]) -> None:
    for root in roots:
        forest.add_root(*root)


def _is_module(frame: FrameType) -> bool:
    return not frame.f_code.co_flags & _OPTIMIZED


def _is_library(frame: FrameType) -> bool:
    return paths.is_library(frame.f_code.co_filename)


def _by_depth(stacks: list[list[FrameType]]) -> list[FrameType]:
    numbered = [(depth, frame) for stack in stacks for depth, frame in enumerate(stack) if not _is_module(frame)]
    return [frame for _, frame in sorted(numbered, key=lambda pair: pair[0])]


def _frame_root(frame: FrameType) -> Root:
    code = frame.f_code
    kind = "library frame" if _is_library(frame) else "frame"
    return kind, vocabulary.code_name(code) + "()", locals_of(frame)


def _module_roots(forest: Forest) -> Iterator[Root]:
    """Yield each module's globals and classes, and mark them as seen so that no path leads through one."""
    for name, module in list(sys.modules.items()):
        if id(module) in forest.seen or not forest.kinds.of(module).extends(ModuleType):
            continue
        namespace = namespace_of_module(module)
        forest.seen.update((id(module), id(namespace)))
        file = namespace.get("__file__")
        is_users = name == "__main__" or (type(file) is str and not paths.is_library(file))
        kind = "module" if is_users else "library"
        label = vocabulary.module_name(name)
        yield kind, label, namespace
        for key in ("__loader__", "__spec__") if is_users else ():  # An import hook leads to a whole framework.
            if id(namespace.get(key)) not in forest.seen:
                forest.seen.add(id(namespace.get(key)))
                yield "library", f"{label}.{key}", namespace.get(key)
        for value in namespace.values():
            if kinds.is_class(value) and id(value) not in forest.seen and kinds.module_name(value) == name:
                forest.seen.add(id(value))
                yield kind, kinds.class_name(value), value
