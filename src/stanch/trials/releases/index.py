"""List and install a package's releases with uv: wheels only, and never into the user's environment."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from stanch.model import debug
from stanch.model.errors import StanchError
from stanch.trials.releases import pip_settings

_NAME = re.compile(r"[A-Za-z0-9]([\w.-]*[A-Za-z0-9])?", re.ASCII)
_PIN = re.compile(r"^([\w.-]+)==([\w.!+-]+)", re.MULTILINE)
_CREDENTIALS = re.compile(r"(?<=://)[^/\s]*@|(?<=[\w/])\?[^\s)`]*")
_UNSATISFIABLE = 1  # uv's status. Any other failure is of the index, or of uv's settings.


class NotInstallableError(Exception):
    """This release, or something that it needs, has no wheel that can be had for this Python."""


class Index:
    def __init__(self, package: str, python: str, folder: Path) -> None:
        if not _NAME.fullmatch(package):
            raise StanchError(f"--package takes a package's name alone, such as ujson, not {package}")
        self.package, self._python, self._folder = _normal(package), python, folder
        self._uv = _find_uv()
        self._options, self._variables = pip_settings.for_uv(Path(python).parents[1])
        listing = self._run("list", "--format", "json")
        if listing.returncode:
            raise StanchError(f"uv cannot list the packages of {python}: {_cause(listing)}")
        entries = json.loads(listing.stdout)
        self._versions: dict[str, str] = {_normal(entry["name"]): entry["version"] for entry in entries}
        # The index has no such build, so they stay as they are.
        self._local = [e["name"] for e in entries if "+" in e["version"] or "editable_project_location" in e]
        if self.package not in self._versions:
            raise StanchError(
                f"{package} is not installed for {python}. Use its name on the index, or another --python."
            )
        self.installed = self._versions[self.package]

    def require_reach(self) -> None:
        result = self._resolve(self.package, "--no-deps")
        if result.returncode:
            raise self._out_of_reach(result)

    def releases(self, newer: bool) -> Iterator[str]:
        """Yield the final releases that have a wheel for this Python, the nearest to the installed one first."""
        version = self.installed.partition("+")[0]
        sign, resolution = (">", "lowest-direct") if newer else ("<", "highest")
        while True:
            options = "--no-deps", "--prerelease", "disallow", "--resolution", resolution
            result = self._resolve(f"{self.package}{sign}{version}", *options)
            if result.returncode not in (0, _UNSATISFIABLE):
                raise self._out_of_reach(result)
            following = _pins(result.stdout).get(self.package)
            if following in (None, version):  # An override in uv's settings can hold it in place.
                return
            yield (version := str(following))

    def install(self, version: str, overlay: Path) -> tuple[str, ...]:
        """Put the release into `overlay`, with what it needs and the environment lacks. Return the pins of those."""
        pins, overrides = self._folder / "pins.txt", self._folder / "overrides.txt"
        # uv prefers the versions that its output file already has.
        pins.write_text("".join(f"{name}=={number}\n" for name, number in self._versions.items()))
        kept = [name for name in self._local if _normal(name) != self.package]
        overrides.write_text("".join(f"{name}; sys_platform == 'never'\n" for name in kept))
        options = ["--output-file", str(pins), "--resolution", "highest", *["--overrides", str(overrides)] * bool(kept)]
        result = self._resolve(f"{self.package}=={version}", *options)
        if not result.returncode:
            wanted = _pins(pins.read_text())
            # An old release may ask for a backport, which would come before the standard library in an overlay.
            wanted = {name: number for name, number in wanted.items() if name not in sys.stdlib_module_names}
            wanted[self.package] = version
            changed = {
                name: f"{name}=={number}" for name, number in wanted.items() if self._versions.get(name) != number
            }
            options = ["--quiet", "--no-deps", "--only-binary", ":all:", "--target", str(overlay), *self._options]
            result = self._run("install", *options, *changed.values())
        if result.returncode:
            self.require_reach()
            raise NotInstallableError
        return tuple(pin for name, pin in changed.items() if name != self.package)

    def _resolve(self, requirement: str, *options: str) -> "subprocess.CompletedProcess[str]":
        (source := self._folder / "wanted.in").write_text(requirement)
        plain = "--no-header", "--no-annotate", "--only-binary", ":all:"
        return self._run("compile", str(source), *plain, *options, *self._options)

    def _run(self, *words: str) -> "subprocess.CompletedProcess[str]":
        result = subprocess.run(
            [self._uv, "--color", "never", "--no-python-downloads", "pip", *words, "--python", self._python],
            env={**os.environ, **self._variables},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
        if result.returncode:
            debug.log(f"uv pip {words[0]}: {_CREDENTIALS.sub('', result.stderr)}")
        return result

    def _out_of_reach(self, result: "subprocess.CompletedProcess[str]") -> StanchError:
        return StanchError(
            f"no package index in reach has wheels of {self.package}. Check the network, and uv's or pip's index "
            f"settings. uv said: {_cause(result)}"
        )


def _find_uv() -> str:
    try:
        from uv import find_uv_bin

        return os.fsdecode(find_uv_bin())
    except (ImportError, FileNotFoundError):
        if found := shutil.which("uv"):
            return found
    raise StanchError("bisect installs releases with uv, which was not found. Install it, as with: pip install uv")


def _normal(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def _pins(text: str) -> dict[str, str]:
    return {_normal(name): version for name, version in _PIN.findall(text)}


def _cause(result: "subprocess.CompletedProcess[str]") -> str:
    """Return uv's first paragraph on one line."""
    return " ".join(_CREDENTIALS.sub("", result.stderr).strip().partition("\n\n")[0].split())
