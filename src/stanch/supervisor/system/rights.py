"""Say exactly what stanch lacks to read or to trace a process."""

import os
import sys
from pathlib import Path

from stanch.supervisor.system import namespaces

_CAP_SYS_PTRACE = 1 << 19
_YAMA = Path("/proc/sys/kernel/yama/ptrace_scope")
_GRANT = (
    "`--cap-add SYS_PTRACE` in Docker, and in Kubernetes `kubectl debug --profile=general` "
    "or SYS_PTRACE in securityContext.capabilities.add"
)


def to_trace(pid: int) -> str:
    """Return the remedy, as sentences. Reading a process's memory takes the same right as tracing it."""
    if sys.platform != "linux":
        return "Run stanch as an administrator." if sys.platform == "win32" else "Run stanch with sudo."
    try:
        own, other = namespaces.status(os.getpid()), namespaces.status(pid)
        scope = int(_YAMA.read_text()) if _YAMA.exists() else 0
    except OSError:
        return "Run stanch as root, with /proc mounted."
    user = os.geteuid()
    has_capability = int(own["CapEff"], 16) & _CAP_SYS_PTRACE
    if scope == 3:
        return "kernel.yama.ptrace_scope is 3, which forbids it until a reboot. Start the program with `stanch run`."
    if user == 0 and not has_capability:
        return f"stanch is root, but lacks CAP_SYS_PTRACE. Grant it: {_GRANT}."
    if user == 0:
        return "stanch has CAP_SYS_PTRACE, so a security policy forbids it: see AppArmor, SELinux or seccomp's log."
    if set(other["Uid"].split()) != {str(user)}:
        owner = other["Uid"].split()[1]
        return f"It belongs to user {owner}. Run stanch with sudo. In a container, root also needs {_GRANT}."
    if scope and not has_capability:
        return (
            f"kernel.yama.ptrace_scope is {scope}. Run stanch with sudo, or allow it with "
            f"`sudo sysctl kernel.yama.ptrace_scope=0`. In a container, run stanch as root with {_GRANT}."
        )
    return "It has changed its user or its capabilities since it started, so only root may. Run stanch with sudo."
