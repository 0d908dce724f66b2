"""Count the calls of the function that `--step` names."""

from __future__ import annotations

import sys
from os.path import basename
from types import FunctionType

from stanch.model import meters

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_GENERATOR, _COROUTINE, _ASYNC_GENERATOR = 0x20, 0x80, 0x200

# The function's code is replaced, not its name, so references taken earlier (routes, `from` imports) count too.
# The replacement must close over as many cells as the original.
_RELAY = """
def outer({cells}):
    {keyword}def relay(*arguments, **keywords):
        if 0: [{cells}]
        counter = "counter"
        counter.calls += 1
        return {delegate}counter.original(*arguments, **keywords){end}
    return relay
"""


class StepCounter:
    def __init__(self, target: str) -> None:
        self._module, _, self._name = target.partition(":")
        self.original: FunctionType | None = None
        self.calls = 0

    def __call__(self) -> dict[str, float]:
        """Return the calls so far, once the function exists."""
        if self.original is None and (function := self._find()):
            self._install(function)
        return {meters.STEPS: self.calls} if self.original else {}

    def _find(self) -> FunctionType | None:
        found: Any = sys.modules.get(self._module)
        if found is None:
            found = sys.modules["__main__"]
            names = getattr(found.__spec__, "name", None), basename(getattr(found, "__file__", "")).removesuffix(".py")
            if self._module not in names:
                return None
        for name in self._name.split("."):
            found = getattr(found, "__dict__", {}).get(name)
        # Decorators share their wrapper's code, not the wrapper; one written in C has the function inside.
        while found is not None and type(found) is not FunctionType:
            found = getattr(found, "__wrapped__", None)
        return found if found and not found.__code__.co_flags & _ASYNC_GENERATOR else None

    def _install(self, function: FunctionType) -> None:
        code = function.__code__
        keyword, delegate, end = "", "", ""
        if code.co_flags & _COROUTINE:
            keyword, delegate = "async ", "await "
        elif code.co_flags & _GENERATOR:
            delegate, end = "(yield from ", ")"
        cells = [f"cell{index}" for index in range(len(code.co_freevars))]
        namespace: dict[str, Any] = {}
        source = _RELAY.format(cells=", ".join(cells), keyword=keyword, delegate=delegate, end=end)
        exec(compile(source, "<stanch step>", "exec"), namespace)
        relay = namespace["outer"](*cells).__code__

        original = FunctionType(code, function.__globals__, None, function.__defaults__, function.__closure__)
        original.__kwdefaults__ = function.__kwdefaults__
        original.__annotations__ = function.__annotations__
        original.__dict__.update(function.__dict__)
        function.__dict__.setdefault("__wrapped__", original)  # `inspect.signature` follows this.
        self.original = original
        function.__code__ = relay.replace(co_consts=tuple([self if c == "counter" else c for c in relay.co_consts]))
