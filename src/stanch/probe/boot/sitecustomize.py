"""Start the probe in each Python that the program starts, then hand over to the user's own `sitecustomize`.

This folder is put on PYTHONPATH, so any version of Python may run this file: it must parse in all of them.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any  # noqa: F401

_FOLDER = os.path.dirname(os.path.abspath(__file__))


def load_agent():
    # type: () -> Any
    """Load the package by its path: the program's environment need not contain it, and gains nothing else."""
    from importlib.machinery import PathFinder

    package = os.path.dirname(os.path.dirname(_FOLDER))
    spec = PathFinder.find_spec("stanch", [os.path.dirname(package)])
    if spec and spec.loader and "stanch" not in sys.modules:
        module = sys.modules["stanch"] = type(sys)("stanch")
        vars(module).update(__spec__=spec, __path__=[package], __file__=spec.origin, __package__="stanch")
        spec.loader.exec_module(module)
    from stanch.probe import agent

    return agent


if __name__ == "sitecustomize":
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _FOLDER]
    try:
        if sys.version_info >= (3, 10) and sys.implementation.name == "cpython" and "STANCH_ADDRESS" in os.environ:
            load_agent().start_from_environment()
    except Exception:
        pass  # The supervisor reports a process that has no probe.
    _this_module = sys.modules.pop("sitecustomize")  # Python 2 empties a module that nothing refers to.
    # Without one of the user's, this raises the ImportError that `site` expects and ignores.
    __import__("sitecustomize")
