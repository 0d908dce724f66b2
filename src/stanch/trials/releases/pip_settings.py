"""uv does not read pip's settings. A private package's name must not be looked up on the public index for that."""

import configparser
import contextlib
import os
import re
from pathlib import Path

_UV_VARIABLES = (
    "UV_INDEX",
    "UV_DEFAULT_INDEX",
    "UV_INDEX_URL",
    "UV_EXTRA_INDEX_URL",
    "UV_FIND_LINKS",
    "UV_CONFIG_FILE",
)
_UV_SETTING = re.compile(
    r"^\s*(\[\[(tool\.uv\.)?index\]\]|((extra-)?index(-url)?|no-index|find-links)\s*=)", re.MULTILINE
)


def for_uv(prefix: Path) -> tuple[list[str], dict[str, str]]:
    """Return the options and variables that give uv pip's indexes, unless uv has its own."""
    if _has_uv_index():
        return [], {}
    settings = _pip_settings(prefix)
    variables = {
        "UV_INDEX_URL": settings.get("index-url", ""),
        "UV_EXTRA_INDEX_URL": " ".join(settings.get("extra-index-url", "").split()),
        "UV_FIND_LINKS": ",".join(link for link in settings.get("find-links", "").split() if _is_there(link)),
    }
    options = ["--index-strategy", "unsafe-best-match"] * bool(variables["UV_EXTRA_INDEX_URL"])  # As pip chooses.
    options += ["--no-index"] * (settings.get("no-index", "").lower() in ("1", "true", "yes", "on"))
    return options, {name: value for name, value in variables.items() if value}


def _is_there(link: str) -> bool:
    """pip passes over a missing folder, where uv would fail."""
    return "://" in link or os.path.exists(link)


def _configuration_folders() -> list[Path]:
    """The system's, and then the user's."""
    home, get = Path(os.path.expanduser("~")), os.environ.get
    system = [*get("XDG_CONFIG_DIRS", "/etc/xdg").split(os.pathsep), "/etc", get("PROGRAMDATA")]
    user = [home / "Library/Application Support", get("XDG_CONFIG_HOME", home / ".config"), get("APPDATA")]
    return [Path(folder) for folder in (*system, *user) if folder]


def _has_uv_index() -> bool:
    files = [folder / "uv" / "uv.toml" for folder in _configuration_folders()]
    files += [folder / name for folder in (Path.cwd(), *Path.cwd().parents) for name in ("uv.toml", "pyproject.toml")]
    for file in files:
        with contextlib.suppress(OSError):
            text = file.read_text(encoding="utf-8", errors="replace")
            if _UV_SETTING.search(text) and (file.name == "uv.toml" or "[tool.uv" in text):
                return True
    return any(map(os.environ.get, _UV_VARIABLES))


def _pip_settings(prefix: Path) -> dict[str, str]:
    name, chosen = "pip.ini" if os.name == "nt" else "pip.conf", os.environ.get("PIP_CONFIG_FILE", "")
    folders = [Path("/etc"), *(folder / "pip" for folder in _configuration_folders()), prefix]
    folders.insert(-2, Path(os.path.expanduser("~"), ".pip"))
    parser = configparser.RawConfigParser(strict=False)
    for file in [] if chosen == os.devnull else [*(str(folder / name) for folder in folders), chosen]:
        with contextlib.suppress(configparser.Error, UnicodeDecodeError):  # pip itself refuses such a file.
            parser.read(file, encoding="utf-8")
    pairs = [pair for section in ("global", "install") if section in parser for pair in parser.items(section)]
    pairs += [(key.removeprefix("PIP_"), value) for key, value in os.environ.items() if key.startswith("PIP_")]
    return {key.lower().replace("_", "-"): value for key, value in pairs}
