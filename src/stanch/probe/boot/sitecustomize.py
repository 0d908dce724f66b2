"""Start the probe in each Python that the program starts, then hand over to the user's own `sitecustomize`.

This folder is put on PYTHONPATH, so any version of Python may run this file: it must parse in all of them.
"""

import os
import sys


def _start_probe(folder):
    # type: (str) -> None
    # The package is loaded by its path: the program's environment need not contain it, and gains nothing else.
    from importlib.machinery import PathFinder

    package = os.path.dirname(os.path.dirname(folder))
    spec = PathFinder.find_spec("stanch", [os.path.dirname(package)])
    if spec and spec.loader:
        module = sys.modules["stanch"] = type(sys)("stanch")
        vars(module).update(__spec__=spec, __path__=[package], __file__=spec.origin, __package__="stanch")
        spec.loader.exec_module(module)
        from stanch.probe import agent

        agent.start_from_environment()


def _boot():
    # type: () -> None
    folder = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != folder]
    try:  # noqa: SIM105 (contextlib is not loaded yet)
        if sys.version_info >= (3, 10) and sys.implementation.name == "cpython":
            _start_probe(folder)
    except Exception:
        pass  # The supervisor reports a process that has no probe.
    # Without one of the user's, this raises the ImportError that `site` expects and ignores.
    _this_module = sys.modules.pop("sitecustomize")  # Python 2 empties a module that nothing refers to.
    __import__("sitecustomize")


_boot()
