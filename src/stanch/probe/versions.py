"""The versions that a bug report needs."""

from __future__ import annotations

import sys
from types import ModuleType

from stanch.model import paths

_LONGEST = 40


def report() -> dict[str, str]:
    found = {"Python": f"{sys.version.split()[0]} ({sys.platform})"}
    for name, module in list(sys.modules.items()):
        is_public = type(name) is str and "." not in name and not name.startswith("_")
        if is_public and issubclass(type(module), ModuleType):
            namespace = vars(ModuleType)["__dict__"].__get__(module)
            file, version = namespace.get("__file__"), namespace.get("__version__")
            is_installed = type(file) is str and f"-packages/{name}" in file.replace("\\", "/")
            if is_installed and not paths.is_own(file) and issubclass(type(version), str):
                found[name] = str.__str__(version)[:_LONGEST]
    return found
