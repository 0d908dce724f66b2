"""Why does my program's memory keep growing?"""

__version__ = "0.1.0"

TYPE_CHECKING = False
if TYPE_CHECKING:
    from stanch import inputs as inputs
    from stanch.containment.errors import BudgetError as BudgetError
    from stanch.containment.errors import OverloadedError as OverloadedError
    from stanch.containment.errors import WorkerError as WorkerError
    from stanch.containment.proxy import contain as contain
    from stanch.integrations.checks import LeakError as LeakError
    from stanch.integrations.checks import assert_no_leak as assert_no_leak
    from stanch.integrations.checks import check as check
    from stanch.integrations.ipython import load_ipython_extension as load_ipython_extension
    from stanch.integrations.middleware import ASGIMiddleware as ASGIMiddleware
    from stanch.integrations.middleware import WSGIMiddleware as WSGIMiddleware
    from stanch.integrations.prometheus import export_metrics as export_metrics
    from stanch.integrations.ray import record_ray_worker as record_ray_worker
    from stanch.integrations.watching import watch as watch
    from stanch.model.diagnosis import Diagnosis as Diagnosis
    from stanch.model.errors import StanchError as StanchError

# Every watched process imports this file, so each name is loaded when it is first used.
_MODULES = {
    "containment.errors": ("BudgetError", "OverloadedError", "WorkerError"),
    "containment.proxy": ("contain",),
    "integrations.checks": ("LeakError", "assert_no_leak", "check"),
    "integrations.ipython": ("load_ipython_extension",),
    "integrations.middleware": ("ASGIMiddleware", "WSGIMiddleware"),
    "integrations.prometheus": ("export_metrics",),
    "integrations.ray": ("record_ray_worker",),
    "integrations.watching": ("watch",),
    "model.diagnosis": ("Diagnosis",),
    "model.errors": ("StanchError",),
}


def __getattr__(name: str) -> object:
    from importlib import import_module

    if name == "inputs":
        return import_module("stanch.inputs")
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"stanch.{module}"), name)
    raise AttributeError(f"module 'stanch' has no attribute {name!r}")


def __dir__() -> list[str]:
    return ["inputs", *(name for names in _MODULES.values() for name in names)]
