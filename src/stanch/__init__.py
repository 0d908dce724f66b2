"""Why does my program's memory keep growing?"""

__version__ = "0.1.0"

TYPE_CHECKING = False
if TYPE_CHECKING:
    from stanch import inputs as inputs
    from stanch.containment.errors import BudgetError as BudgetError
    from stanch.containment.errors import OverloadedError as OverloadedError
    from stanch.containment.errors import WorkerError as WorkerError
    from stanch.containment.fleet import Stats as Stats
    from stanch.containment.proxy import Contained as Contained
    from stanch.containment.proxy import contain as contain
    from stanch.containment.streams import Stream as Stream
    from stanch.integrations.checks import assert_no_leak as assert_no_leak
    from stanch.integrations.checks import check as check
    from stanch.integrations.errors import LeakError as LeakError
    from stanch.integrations.ipython import load_ipython_extension as load_ipython_extension
    from stanch.integrations.middleware import ASGIMiddleware as ASGIMiddleware
    from stanch.integrations.middleware import WSGIMiddleware as WSGIMiddleware
    from stanch.integrations.prometheus import export_metrics as export_metrics
    from stanch.integrations.ray import record_ray_worker as record_ray_worker
    from stanch.integrations.watching import Watch as Watch
    from stanch.integrations.watching import watch as watch
    from stanch.knowledge._evidence import Evidence as Evidence
    from stanch.knowledge._evidence import LiveObject as LiveObject
    from stanch.knowledge._facts import Fact as Fact
    from stanch.knowledge._facts import Fix as Fix
    from stanch.model.diagnosis import Account as Account
    from stanch.model.diagnosis import Diagnosis as Diagnosis
    from stanch.model.diagnosis import Finding as Finding
    from stanch.model.diagnosis import Hazard as Hazard
    from stanch.model.diagnosis import Layer as Layer
    from stanch.model.diagnosis import Peak as Peak
    from stanch.model.diagnosis import PeakHolder as PeakHolder
    from stanch.model.diagnosis import Progress as Progress
    from stanch.model.diagnosis import Remedy as Remedy
    from stanch.model.diagnosis import Trigger as Trigger
    from stanch.model.diagnosis import Verdict as Verdict
    from stanch.model.errors import StanchError as StanchError
    from stanch.model.holder_paths import HolderPath as HolderPath

# Every watched process imports this file, so each name is loaded when it is first used.
_MODULES = {
    "containment.errors": ("BudgetError", "OverloadedError", "WorkerError"),
    "containment.fleet": ("Stats",),
    "containment.proxy": ("Contained", "contain"),
    "containment.streams": ("Stream",),
    "integrations.checks": ("assert_no_leak", "check"),
    "integrations.errors": ("LeakError",),
    "integrations.ipython": ("load_ipython_extension",),
    "integrations.middleware": ("ASGIMiddleware", "WSGIMiddleware"),
    "integrations.prometheus": ("export_metrics",),
    "integrations.ray": ("record_ray_worker",),
    "integrations.watching": ("Watch", "watch"),
    "knowledge._evidence": ("Evidence", "LiveObject"),
    "knowledge._facts": ("Fact", "Fix"),
    "model.diagnosis": (
        "Account",
        "Diagnosis",
        "Finding",
        "Hazard",
        "Layer",
        "Peak",
        "PeakHolder",
        "Progress",
        "Remedy",
        "Trigger",
        "Verdict",
    ),
    "model.errors": ("StanchError",),
    "model.holder_paths": ("HolderPath",),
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
