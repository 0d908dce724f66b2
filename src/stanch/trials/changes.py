"""Write a remedy as text to add to the end of the workload. A trial runs exactly that text."""

import keyword
import textwrap
from dataclasses import dataclass

from stanch.knowledge._evidence import Evidence
from stanch.knowledge._facts import Fix
from stanch.model.awaiting import Style
from stanch.model.holder_paths import HolderPath
from stanch.trials.workload import Workload

_LONGEST_PERIOD = 1000  # Steps. A user's steps may keep far more than a trial's.
_CALLS: dict[Style, tuple[str, str, str]] = {
    "plain": ("", "result = _step({})", "return result"),
    "coroutine": ("async ", "result = await _step({})", "return result"),
    "generator": ("", "result = yield from _step({})", "return result"),
    "async generator": ("async ", "async for item in _step({}):\n    yield item", ""),
}
_ITEMS = "def _items(container):\n    return list(container.values() if isinstance(container, dict) else container)"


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


@dataclass(frozen=True)
class _Target:
    expression: str = ""
    needs: tuple[str, ...] = ()
    """Imports and functions."""
    loops: tuple[str, ...] = ()
    """The heads of the loops that the expression is inside, one for each `[*]`."""


def write(fix: Fix, evidence: Evidence, signature: Signature) -> Change | None:
    """Return `None` if the fix does not apply, or cannot be written for this holder."""
    if not fix.applies(evidence):
        return None
    if fix.settings:
        settings = dict(fix.settings(evidence) if callable(fix.settings) else fix.settings)
        text = " ".join(f"{name}={value}" for name, value in settings.items())
        return Change(text, text, "", settings) if settings else None
    path = fix.target(evidence) if fix.target else None
    target = _as_code(path, signature.workload) if path else None if fix.target else _Target()
    if target is None or (target.loops and "{target}" in fix.prelude + fix.before + fix.within):
        return None
    period = _round_down(min(max(1, signature.trial_steps // fix.times), _LONGEST_PERIOD)) if fix.times else 1
    every = f"every {period} steps" if period > 1 else "each step"
    prelude, before, within, after = (
        textwrap.dedent(part).strip().replace("{target}", target.expression).replace("{every}", every)
        for part in (fix.prelude, fix.before, fix.within, fix.after)
    )
    for loop in reversed(target.loops):
        after = _block(loop, after)
    wrapper = _wrapper(before, within, after, period, signature) if before or within or after else ""
    code = "\n".join(filter(None, [*target.needs, prelude, wrapper])) + "\n"
    return Change(fix.summary.replace("{target}", str(path)).replace("{every}", every), code, code, {}, period)


def _wrapper(before: str, within: str, after: str, period: int, signature: Signature) -> str:
    parameters = "x" if signature.workload.is_pickled else "state, x"
    prefix, call, end = _CALLS[signature.style]
    call = call.format(parameters)
    head = ["_step = step"]
    if period > 1 and after:
        head = ["import itertools", "_step, _count = step, itertools.count(1)"]
        after = _block(f"if next(_count) % {period} == 0:", after)
    body = [before, _block(f"with {within}:", call) if within else call, after, end]
    return "\n".join([*head, _block(f"{prefix}def step({parameters}):", "\n".join(filter(None, body)))])


def _block(head: str, body: str) -> str:
    return head + "\n" + textwrap.indent(body, "    ")


def _as_code(path: HolderPath, workload: Workload) -> _Target | None:
    """Return an expression for a holder that is valid inside the wrapper."""
    if not path.is_whole or keyword.iskeyword(path.root):
        return None
    code, steps, needs, loops = path.root, path.steps, [], []
    if path.root == "step":
        code = "_step"
    elif path.root == workload.path.stem and not workload.is_pickled and steps and steps[0].kind == "attribute":
        code, steps = steps[0].name, steps[1:]
        # The wrapper has these names for its own.
        code = (
            "_step" if code == "step" else f'globals()["{code}"]' if code in ("state", "x", "result", "item") else code
        )
    elif path.root != "state":
        needs.append(f"import {path.root}")
    for step in steps:
        if step.kind == "cell":
            code = f'inspect.getclosurevars({code}).nonlocals["{step.name}"]'
            needs.append("import inspect")
        elif step.kind == "any":
            loops.append(f"for _each in _items({code}):")
            code = "_each"
            needs.append(_ITEMS)
        else:
            code += str(step)
    return _Target(code, tuple(dict.fromkeys(needs)), tuple(loops))


def _round_down(number: int) -> int:
    unit: int = 10 ** (len(str(number)) - 1)
    return number // unit * unit
