"""Load the probe into a running Python."""

import sys

from stanch.model.errors import StanchError
from stanch.supervisor.tree import BOOT_FOLDER, Supervisor

_SCRIPT = """
boot = {{"__name__": "stanch_boot", "__file__": {boot!r}}}
with open({boot!r}, encoding="utf-8") as file:
    exec(file.read(), boot)
boot["load_agent"]().Agent({address!r}).start()
"""
_WITHOUT = "Leave out --inject to meter it from outside, or start it with `stanch run`."


def require_support() -> None:
    if sys.version_info < (3, 14):
        raise StanchError(f"--inject needs Python 3.14 or later, for both stanch and the process. {_WITHOUT}")


def inject(pid: int, supervisor: Supervisor) -> None:
    """The process runs the script in its main thread, the next time that that runs Python code."""
    script = supervisor.evidence.new_path().with_suffix(".py")
    script.write_text(_SCRIPT.format(boot=str(BOOT_FOLDER / "sitecustomize.py"), address=supervisor.address), "utf-8")
    try:
        if sys.version_info >= (3, 14):
            sys.remote_exec(pid, script)
    except PermissionError:
        raise StanchError(
            f"no right to inject into process {pid}. Run stanch as the same user, with CAP_SYS_PTRACE or with "
            "kernel.yama.ptrace_scope=0. Docker needs --cap-add SYS_PTRACE."
        ) from None
    except (RuntimeError, OSError) as error:
        version = "{}.{}".format(*sys.version_info)
        raise StanchError(
            f"cannot inject into process {pid}, which must run Python {version} ({error}). {_WITHOUT}"
        ) from None
