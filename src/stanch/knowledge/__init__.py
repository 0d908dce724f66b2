"""What libraries' frames and holders mean, and which remedies to try. A file per library lists `FACTS` and `FIXES`."""

import importlib
import pkgutil
import re
from functools import cache
from typing import Any

from stanch.knowledge._facts import Fact, Fix


@cache
def _entries(kind: str) -> tuple[Any, ...]:
    names = [module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_")]
    return tuple(entry for name in names for entry in getattr(importlib.import_module(f"{__name__}.{name}"), kind, ()))


def about(subject: str, text: str) -> Fact | None:
    facts: list[Fact] = [fact for fact in _entries("FACTS") if fact.subject == subject and fact.matches(text)]
    return min(facts, key=lambda fact: fact.is_vague, default=None)


def fixes_for(evidence: str) -> list[tuple[Fix, re.Match[str]]]:
    fixes: list[Fix] = sorted(_entries("FIXES"), key=lambda fix: fix.is_general)
    return [(fix, match) for fix in fixes if (match := re.search(fix.pattern, evidence, re.MULTILINE))]
