"""What libraries' frames and holders mean, and which remedies to try. A file per library lists `FACTS` and `FIXES`.

Other packages add such modules through the entry point group `stanch.knowledge`.
"""

import importlib
import pkgutil
import re
from functools import cache
from importlib.metadata import entry_points
from typing import NamedTuple

from stanch.knowledge._facts import Fact, Fix
from stanch.model.debug import describe_failure

GROUP = "stanch.knowledge"


class Knowledge(NamedTuple):
    facts: list[Fact]
    fixes: list[Fix]
    failures: list[str]
    """For "Not seen": each other package's module that could not be used."""


@cache
def load() -> Knowledge:
    """Other packages' entries come first, so that a library's own word outranks stanch's."""
    found = Knowledge([], [], [])
    for entry in sorted(entry_points(group=GROUP), key=lambda entry: entry.name):
        try:
            _add(entry.load(), found)
        except (Exception, SystemExit) as error:
            found.failures.append(f"What the plug-in {entry.name} knows: {describe_failure(error, 'it')}.")
    for module in pkgutil.iter_modules(__path__):
        if not module.name.startswith("_"):
            _add(importlib.import_module(f"{__name__}.{module.name}"), found)
    return found


def _add(module: object, found: Knowledge) -> None:
    facts, fixes = list(getattr(module, "FACTS", ())), list(getattr(module, "FIXES", ()))
    if not all(isinstance(fact, Fact) and re.compile(fact.pattern) for fact in facts):
        raise TypeError("FACTS must hold stanch.Fact")
    if not all(isinstance(fix, Fix) for fix in fixes):
        raise TypeError("FIXES must hold stanch.Fix")
    found.facts.extend(facts)
    found.fixes.extend(fixes)


def about(subject: str, text: str) -> Fact | None:
    facts = [fact for fact in load().facts if fact.subject == subject and fact.matches(text)]
    return min(facts, key=lambda fact: fact.is_vague, default=None)


def fixes() -> list[Fix]:
    """Return all, in the order in which to try them."""
    return sorted(load().fixes, key=lambda fix: (fix.is_last_resort, fix.is_general))
