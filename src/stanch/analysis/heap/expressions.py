"""Write a path through the heap as the user would search for it."""

import re
from collections.abc import Sequence
from itertools import takewhile

from stanch.model.records import HeapNode

NATIVE_CODE = "native code"

_MOST_EXTRA_STEPS = 3
_ROOTS = {
    "native": NATIVE_CODE + " → <{1}>",
    "globals": NATIVE_CODE + " → globals of {0}",
    "threads": NATIVE_CODE,
    "lost": NATIVE_CODE,
    "unexplained": "unexplained {0}",
}
_TRIAL_ROOTS = re.compile(r"^__main__\.(?=st(ate|ep)\b)")
_STEP = r"(?:[.\[]| → )(?:(?! → )[^.\[])+"
_REPEATS = re.compile(rf"((?:{_STEP}){{1,3}}?)\1{{2,}}")


def path_to(nodes: Sequence[HeapNode], index: int) -> list[HeapNode]:
    path = [nodes[index]]
    while path[-1].parent >= 0:
        path.append(nodes[path[-1].parent])
    return path[::-1]


def express(path: Sequence[HeapNode], below: Sequence[HeapNode] = (), is_trial: bool = False) -> str:
    """The first steps `below` the path are added while they have names."""
    root, *steps = path
    text = _ROOTS.get(root.root, "{0}").format(root.label, root.type_name)
    text += "".join(node.label or f" → <{node.type_name}>" for node in steps)
    text += "".join(takewhile(bool, (node.label for node in below[:_MOST_EXTRA_STEPS])))
    text = text.replace(".cell_contents", "")
    return _REPEATS.sub(r"\1…", _TRIAL_ROOTS.sub("", text) if is_trial else text)
