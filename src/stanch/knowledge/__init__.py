"""What libraries' frames and holders mean, in words that their users know. A file per library."""

import importlib
import pkgutil
from functools import cache

from stanch.knowledge._facts import Fact


@cache
def facts() -> tuple[Fact, ...]:
    names = [module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_")]
    found = [fact for name in names for fact in importlib.import_module(f"{__name__}.{name}").FACTS]
    return tuple(sorted(found, key=lambda fact: fact.is_vague))


def about(subject: str, text: str) -> Fact | None:
    return next((fact for fact in facts() if fact.subject == subject and fact.matches(text)), None)
