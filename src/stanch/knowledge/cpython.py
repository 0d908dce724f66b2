"""The interpreter and the standard library."""

import re

from stanch.knowledge._evidence import Evidence
from stanch.knowledge._facts import Fix
from stanch.model.holder_paths import HolderPath

_TYPES = {
    "numpy.ndarray": r"PyArray_New|array_alloc|PyDataMem_",
    "str": r"(?i)unicode",
    "int": r"Long_|long_(add|mul|sub|alloc)|digits|^x_(add|mul)",
    "float": r"PyFloat_|float_",
    "bytes": r"PyBytes_|bytes_",
    "tuple": r"PyTuple_|tuple_alloc",
    "list": r"PyList_|list_(new|resize)",
    "dict": r"PyDict_|new_dict|new_keys_object",
}


def type_made_by(functions: list[str]) -> str | None:
    """Tell an untracked object's type from its native stack."""
    matches = (name for function in functions for name, pattern in _TYPES.items() if re.search(pattern, function))
    return next(matches, None)


def _emptied_container(evidence: Evidence) -> HolderPath | None:
    call = evidence.emptied
    container = call and call.first(len(call.steps) - 2)
    ordered = {"builtins.dict", "builtins.list", "collections.deque"}
    return next(
        (found.path for found in evidence.objects if found.path == container and ordered & set(found.classes)), None
    )


FIXES = (
    Fix(
        lambda evidence: evidence.kind == "garbage",
        "gc.collect() after each step, with what setup made frozen",
        prelude="import gc\n_is_frozen = False",
        before="""
            global _is_frozen
            if not _is_frozen:  # Keeps collections quick.
                gc.collect()
                gc.freeze()
                _is_frozen = True
        """,
        after="gc.collect()",
    ),
    Fix(
        lambda evidence: evidence.kind in ("leak", "garbage"),
        "gc.collect() {every}",
        prelude="import gc",
        after="gc.collect()",
        times=8,
        is_general=True,
    ),
    Fix(lambda _: True, "{target} {every}", target=lambda evidence: evidence.emptied, after="{target}", times=20),
    Fix(
        lambda _: True,
        "{target} and gc.collect() {every}",  # Entries that are cycles outlive their container.
        target=lambda evidence: evidence.emptied,
        prelude="import gc",
        after="{target}\ngc.collect()",
        times=20,
        is_last_resort=True,
    ),
    Fix(
        lambda evidence: evidence.kind != "bounded",
        "drop the older half of {target} {every}",
        target=_emptied_container,
        prelude="""
            def _drop_older_half(container):
                if isinstance(container, dict):
                    for key in list(container)[: len(container) // 2]:
                        del container[key]
                elif isinstance(container, list):
                    del container[: len(container) // 2]
                else:
                    for _ in range(len(container) // 2):
                        container.popleft()
        """,
        after="_drop_older_half({target})",
        times=20,
        is_last_resort=True,
    ),
    Fix(
        lambda evidence: any(name.startswith("concurrent.futures.") for name in evidence.types),
        "one executor of 2 threads, and at most 4 jobs under way",
        prelude="""
            import threading
            from concurrent.futures import ThreadPoolExecutor
            _pool, _slots, _submit = ThreadPoolExecutor(2), threading.Semaphore(4), ThreadPoolExecutor.submit
            def submit(executor, function, /, *args, **kwargs):
                _slots.acquire()
                future = _submit(_pool, function, *args, **kwargs)
                future.add_done_callback(lambda _: _slots.release())
                return future
            ThreadPoolExecutor.submit = submit
        """,
    ),
    Fix(
        lambda evidence: (
            evidence.kind in ("leak", "bounded", "allocator")
            and evidence.has_quick_setup
            and evidence.holder
            and evidence.holder.root == "state"
        ),
        "setup() again {every}",
        prelude="import gc\n_fresh = []",
        before="state = _fresh[0] if _fresh else state",
        after="""
            if _fresh and 'teardown' in globals():
                teardown(state)
            _fresh[:] = [setup()]
            del state
            gc.collect()
        """,
        times=5,
        is_general=True,
    ),
)
