"""A probe that is loaded after gevent's monkey-patching has bound gevent's functions, and needs the real ones."""

import sys

_PATCHED = ("_thread", "time", "os", "_queue")


def bypass() -> None:
    monkey = sys.modules.get("gevent.monkey")
    if monkey is None:
        return
    originals = {
        (name, id(value)): monkey.get_original(module, name)
        for module in _PATCHED
        if monkey.is_module_patched(module)
        for name, value in list(vars(sys.modules[module]).items())
        if monkey.is_object_patched(module, name)
    }
    for name, module in list(sys.modules.items()):
        if name.startswith("stanch.probe."):
            names = vars(module)
            names.update({key: original for (key, patch), original in originals.items() if id(names.get(key)) == patch})
