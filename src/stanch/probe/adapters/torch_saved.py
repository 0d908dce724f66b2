"""The tensor that an autograd node has saved, without running its unpack hook, which may recompute or copy it."""

from __future__ import annotations

import ctypes

from stanch.probe import native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Those without `SavedTensor.data`. They no longer change, so their layout can be relied on.
_RELEASES_READ_BY_LAYOUT = tuple(f"2.{minor}." for minor in range(2, 10))

_capsule = native.interpreter("PyCapsule_New", ctypes.py_object, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)


class SavedTensors:
    def __init__(self, torch: Any) -> None:
        self._core = torch._C
        self._class = self._core._autograd.SavedTensor
        is_old = not hasattr(self._class, "data") and str(torch.__version__).startswith(_RELEASES_READ_BY_LAYOUT)
        self.read = self._by_layout if is_old else self._by_attribute
        """Return the tensor, or `None` if a hook has packed it or `backward` has freed it."""
        self._undefined = 0

    def _by_attribute(self, saved: Any) -> Any:
        return getattr(saved, "data", None)

    def _by_layout(self, saved: Any) -> Any:
        """pybind11's object begins with a pointer to the `SavedVariable`, and that with one to the `TensorImpl`."""
        if type(saved) is not self._class:
            return None
        variable = native.pointer_at(id(saved) + object.__basicsize__)
        implementation = variable and native.pointer_at(variable)
        if not implementation or implementation == self._undefined:
            return None
        try:
            return self._core._wrap_tensor_impl(_capsule(implementation, None, None))
        except RuntimeError:  # All that is packed or freed points to one undefined tensor. Raising is slow.
            self._undefined = implementation
            return None
