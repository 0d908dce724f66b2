"""A folder for probes that cannot enter the supervisor's private one: another user's, or those in a container."""

import os
import shutil
import sys
import tempfile
import threading
from dataclasses import dataclass
from pathlib import Path

import stanch
from stanch.model.errors import StanchError
from stanch.supervisor import link
from stanch.supervisor.system import namespaces

_PARENTS = ("/tmp", "/dev/shm", "/run")  # A container with a read-only root still has /dev/shm.
_PROBE_PARTS = ("__init__.py", "model", "probe")


@dataclass(frozen=True)
class Place:
    here: Path
    there: str
    """The same file, as the process names it."""


class SharedFolder:
    """It lies among the process's own files. Others can only read the probe's source, and knock at the socket."""

    def __init__(self, pid: int) -> None:
        self._name = f"stanch-{os.urandom(8).hex()}"
        self._root = namespaces.root(pid)
        self._parent: int | None = None
        self._folder = self._create()
        self._lock = threading.Lock()
        self.listener = link.listen(self._folder.here)
        self.address = os.path.join(self._folder.there, "probe") if os.name == "posix" else str(self.listener.address)
        if link.can_admit_others():
            self._folder.here.chmod(0o711)
            os.chmod(self.listener.address, 0o666)

    def place_for(self, pid: int, name: str) -> Place:
        """Return where the process may write a file, in a folder that is its user's alone."""
        user = namespaces.user(pid)
        folder = self._folder.here / str(user)
        with self._lock:
            if not folder.exists():
                folder.mkdir(0o700)
                if sys.platform != "win32" and user != os.geteuid():
                    os.chown(folder, user, -1)
        return Place(folder / name, os.path.join(self._folder.there, str(user), name))

    def own_path(self, text: str) -> str:
        """Return a path in this folder as the process names it, and other text as it is."""
        here = str(self._folder.here)
        return self._folder.there + text.removeprefix(here) if text.startswith(here) else text

    def stand_in(self, pid: int, private: Path) -> Path:
        """Return `private` if the process can reach that, and otherwise a path that it can."""
        is_reachable = not self._root and namespaces.user(pid) == namespaces.user(os.getpid())
        return private if is_reachable else self.place_for(pid, private.name).here

    def boot_file(self) -> str:
        """Copy the probe here, with its compiled files, and return the path that loads it."""
        package, copy = Path(stanch.__file__).parent, self._folder.here / "lib" / "stanch"
        with self._lock:
            if not copy.exists():
                copy.mkdir(parents=True)
                for part in _PROBE_PARTS:
                    (shutil.copytree if (package / part).is_dir() else shutil.copy2)(package / part, copy / part)
                for path in (copy.parent, *copy.parent.rglob("*")):  # Importing needs to list the folder.
                    path.chmod(0o755 if path.is_dir() else 0o644)
        return os.path.join(self._folder.there, "lib", "stanch", "probe", "boot", "sitecustomize.py")

    def publish(self, name: str, source: str) -> str:
        path = self._folder.here / name
        path.write_text(source, "utf-8")
        path.chmod(0o644)
        return os.path.join(self._folder.there, name)

    def remove(self) -> None:
        link.stop_listening(self.listener)
        shutil.rmtree(self._folder.here, ignore_errors=True)
        if self._parent is not None:
            os.close(self._parent)

    def _create(self) -> Place:
        for parent in _PARENTS if os.name == "posix" else (tempfile.gettempdir(),):
            try:
                here = self._hold(parent) if self._root else Path(parent)
                (here / self._name).mkdir(0o700)
            except OSError:
                continue
            return Place(here / self._name, os.path.join(parent, self._name))
        raise StanchError(f"stanch can write in none of its {', '.join(_PARENTS)}")

    def _hold(self, parent: str) -> Path:
        """Return a path that outlives the process. No link is followed: it would lead among stanch's own files."""
        if sys.platform == "win32":
            raise NotImplementedError
        for part in (self._root, *parent.split("/")[1:]):
            outer, flags = self._parent, os.O_DIRECTORY | (0 if part == self._root else os.O_NOFOLLOW)
            self._parent = os.open(part, flags, dir_fd=outer)
            if outer is not None:
                os.close(outer)
        return Path(f"/proc/{os.getpid()}/fd/{self._parent}")
