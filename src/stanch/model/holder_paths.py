"""A holder's expression as a root and typed steps. This is the one place where `check` reads such text."""

import re
from dataclasses import dataclass
from typing import Literal, NamedTuple

_ROOT = re.compile(r"(?!\d)\w+(?=$|[.\[(…]| → )")
_STEP = re.compile(
    r'\.(?P<attribute>\w+)|\["(?P<key>[^"\\]*)"\]|(?P<any>\[\*\])| → (?P<cell>\w+)\b(?!\()|(?P<call>\(\))$'
)


class Step(NamedTuple):
    kind: Literal["attribute", "key", "any", "cell", "call"]
    name: str = ""

    def __str__(self) -> str:
        forms = {"attribute": ".{}", "key": '["{}"]', "any": "[*]", "cell": " → {}", "call": "()"}
        return forms[self.kind].format(self.name)


@dataclass(frozen=True)
class HolderPath:
    """The way from a variable or a module to an object, as in `state["nlp"].vocab`."""

    root: str
    steps: tuple[Step, ...] = ()
    is_whole: bool = True
    """Otherwise the holder lies further on, by steps that have no names."""

    @classmethod
    def parse(cls, expression: str | None) -> "HolderPath | None":
        """Return `None` for a phrase such as "native code"."""
        if not expression or not (root := _ROOT.match(expression)):
            return None
        steps, end = [], root.end()
        while step := _STEP.match(expression, end):
            kind, end = step.lastgroup or "", step.end()
            steps.append(Step(kind, "" if kind in ("any", "call") else step[kind]))  # type: ignore[arg-type]
        return cls(root[0], tuple(steps), end == len(expression))

    def first(self, count: int) -> "HolderPath":
        return HolderPath(self.root, self.steps[:count])

    def starts_with(self, other: "HolderPath | None") -> bool:
        return other is not None and self.first(len(other.steps)) == other

    def __str__(self) -> str:
        return self.root + "".join(map(str, self.steps))
