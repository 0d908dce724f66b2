"""Load a workload's functions."""

import importlib.util
import pickle
import random
import sys
from pathlib import Path
from typing import Any

_SEED = 0


def load(path: str, is_pickled: bool, import_path: list[str]) -> dict[str, Any]:
    """Return the workload's namespace."""
    sys.path[:] = import_path
    sys.argv[:] = [path]
    namespace = {"step": pickle.loads(Path(path).read_bytes())} if is_pickled else _import(Path(path))
    _seed()
    return namespace


def _import(path: Path) -> dict[str, Any]:
    name = path.stem if path.stem.isidentifier() and path.stem not in sys.modules else "workload"
    module = sys.modules[name] = type(sys)(name)
    module.__file__ = str(path)
    module.__spec__ = importlib.util.spec_from_file_location(name, path)
    exec(compile(path.read_bytes(), str(path), "exec", dont_inherit=True), vars(module))
    return vars(module)


def _seed() -> None:
    """Trials are compared with each other, so each starts from the same random state."""
    random.seed(_SEED)
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed(_SEED)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(_SEED)
