"""The interpreter and the standard library."""

import re

from stanch.knowledge._facts import Fix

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


FIXES = (
    Fix(
        r"^kind: garbage",
        "gc.collect() after each step, with what setup made frozen",
        prelude="import gc",
        before="if not gc.get_freeze_count():  # Keeps collections quick.\n    gc.collect()\n    gc.freeze()",
        after="gc.collect()",
    ),
    Fix(
        r"^kind: (leak|garbage)",
        "gc.collect() {every}",
        prelude="import gc",
        after="gc.collect()",
        times=8,
        is_general=True,
    ),
    Fix(r"^emptied: (?P<target>.*)", "{target} {every}", after="{target}", times=20),
    Fix(
        r"^(held|holder|also): .*(concurrent\.futures|_work_queue)",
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
        r"^kind: (leak|bounded|allocator)(?s:.*)^holder: state(?s:.*)^quick setup",
        "setup() again {every}",
        prelude="import gc\n_fresh = []",
        before="state = _fresh[0] if _fresh else state",
        after=(
            "# On a GPU, spaCy needs require_gpu() in the thread that does this.\n"
            "if _fresh and 'teardown' in globals():\n    teardown(state)\n"
            "_fresh[:] = [setup()]\ndel state\ngc.collect()"
        ),
        times=5,
        is_general=True,
    ),
)
