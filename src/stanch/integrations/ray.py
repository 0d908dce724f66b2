"""Record each Ray worker: `ray.init(runtime_env={"worker_process_setup_hook": "stanch.record_ray_worker"})`."""

import logging
import os
import socket
from pathlib import Path

from stanch.integrations.watching import Watch
from stanch.model.errors import StanchError

FOLDER_VARIABLE = "STANCH_RECORDINGS"

_watches: list[Watch] = []


def record_ray_worker() -> None:
    """Write this worker's recording in the folder that `STANCH_RECORDINGS` names, or else in the working one."""
    folder = Path(os.environ.get(FOLDER_VARIABLE, "."))
    try:
        folder.mkdir(parents=True, exist_ok=True)
        _watches.append(Watch(output=folder / f"stanch-{socket.gethostname()}-{os.getpid()}.db", announce=True).start())
    except (OSError, StanchError) as error:  # An exception here would fail the worker's tasks.
        logging.getLogger("stanch").warning("This worker is not recorded: %s", error)
