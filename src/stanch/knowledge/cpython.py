"""Tell the type of an object that the gc does not track from the function that allocated it."""

import re

FACTS = ()

_TYPES = {
    "numpy.ndarray": r"PyArray_New|array_alloc|PyDataMem_",
    "str": r"(?i)unicode",
    "int": r"PyLong_|long_(add|mul|sub|alloc)|^x_(add|mul)",
    "float": r"PyFloat_|float_",
    "bytes": r"PyBytes_|bytes_",
    "tuple": r"PyTuple_|tuple_alloc",
    "list": r"PyList_|list_(new|resize)",
    "dict": r"PyDict_|new_dict|new_keys_object",
}


def type_made_by(functions: list[str]) -> str | None:
    """`functions` is a native stack, innermost first."""
    matches = (name for function in functions for name, pattern in _TYPES.items() if re.search(pattern, function))
    return next(matches, None)
