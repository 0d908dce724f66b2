"""Write a remedy as text to add to the end of the workload. A trial runs exactly that text."""

import re
import textwrap
from dataclasses import dataclass

from stanch.knowledge._facts import Fix
from stanch.model.awaiting import Style
from stanch.trials.workload import Workload

_LONGEST_PERIOD = 1000
_CALLS: dict[Style, tuple[str, str, str]] = {
    "plain": ("", "result = _step({})", "return result"),
    "coroutine": ("async ", "result = await _step({})", "return result"),
    "generator": ("", "result = yield from _step({})", "return result"),
    "async generator": ("async ", "async for item in _step({}):\n    yield item", ""),
}


@dataclass(frozen=True)
class Signature:
    workload: Workload
    style: Style
    trial_steps: int


@dataclass(frozen=True)
class Change:
    summary: str
    text: str
    code: str
    settings: dict[str, str]
    period_steps: int = 1


def write(fix: Fix, match: re.Match[str], signature: Signature) -> Change | None:
    """Return `None` if the holder cannot be written as code."""
    if fix.settings:
        text = " ".join(f"{name}={value}" for name, value in fix.settings)
        return Change(text, text, "", dict(fix.settings))
    named = match.groupdict().get("target") or ""
    target, imports = _as_code(named, signature.workload)
    if target is None:
        return None
    period = _round_down(min(max(1, signature.trial_steps // fix.times), _LONGEST_PERIOD)) if fix.times else 1

    def filled(template: str, target: str) -> str:
        return template.replace("{target}", target).replace(
            "{every}", f"every {period} steps" if period > 1 else "each step"
        )

    parts = [imports, filled(fix.prelude, target)]
    if fix.within or fix.after or fix.before:
        body = [filled(part, target) for part in (fix.before, fix.within, fix.after)]
        parts.append(_wrapper(*body, period=period, signature=signature))
    code = "\n".join(textwrap.dedent(part).strip() for part in parts if part) + "\n"
    return Change(filled(fix.summary, named), code, code, {}, period)


def _wrapper(before: str, within: str, after: str, *, period: int, signature: Signature) -> str:
    parameters = "x" if signature.workload.is_pickled else "state, x"
    keyword, call, end = _CALLS[signature.style]
    call = call.format(parameters)
    head = ["_step = step"]
    if period > 1:
        head = ["import itertools", "_step, _count = step, itertools.count(1)"]
        after = f"if next(_count) % {period} == 0:\n" + textwrap.indent(after, "    ")
    body = [before, f"with {within}:\n{textwrap.indent(call, '    ')}" if within else call, after, end]
    return "\n".join(
        [*head, f"{keyword}def step({parameters}):", textwrap.indent("\n".join(filter(None, body)), "    ")]
    )


def _as_code(holder: str, workload: Workload) -> tuple[str | None, str]:
    """Return an expression for a holder that is valid inside the wrapper, and the import that it needs."""
    if closure := re.fullmatch(r"step → (\w+)([^→*]*)", holder):
        return f'inspect.getclosurevars(_step).nonlocals["{closure[1]}"]{closure[2]}', "import inspect"
    if "→" in holder or "[*]" in holder or "…" in holder:
        return None, ""
    root = re.split(r"\W", holder)[0]
    if root == "step":
        return "_" + holder, ""
    if root == workload.path.stem:
        return holder.removeprefix(root + "."), ""
    return holder, f"import {root}" if root not in ("", "state") else ""


def _round_down(number: int) -> int:
    unit: int = 10 ** (len(str(number)) - 1)
    return number // unit * unit
