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


def _is_main_interpreter():
    # type: () -> bool
    """A subinterpreter runs this file too, and cannot bear ctypes or a thread that it did not start."""
    signals = __import__("_signal")
    try:
        signals.signal(signals.SIGINT, None)  # It checks the interpreter first, and then refuses this handler.
    except (TypeError, ValueError) as error:
        return isinstance(error, TypeError)
    return True


def _start():
    # type: () -> None
    agent = load_agent()
    # Or pytest warns that it cannot rewrite the assertions of a plugin's package which is already imported.
    sys.modules["stanch"].__doc__ = (sys.modules["stanch"].__doc__ or "") + "\n\nPYTEST_DONT_REWRITE"
    agent.start_from_environment()


if __name__ == "sitecustomize":
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _FOLDER]
    try:
        _is_supported = sys.version_info >= (3, 10) and sys.implementation.name == "cpython"
        if _is_supported and "STANCH_ADDRESS" in os.environ and _is_main_interpreter():
            _start()
    except Exception:
        pass  # The supervisor reports a process that has no probe.
    _this_module = sys.modules.pop("sitecustomize")  # Python 2 empties a module that nothing refers to.
    # Without one of the user's, this raises the ImportError that `site` expects and ignores.
    __import__("sitecustomize")
