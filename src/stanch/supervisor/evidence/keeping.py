"""Find the statements that put entries into a holder, by reading the source. Where in doubt, find none."""

import ast
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from stanch.analysis.heap import holders
from stanch.analysis.heap.expressions import path_to
from stanch.model import paths
from stanch.model.records import HeapNode, Snapshot

_ADDING = frozenset({"append", "appendleft", "add", "extend", "insert", "setdefault", "update", "put", "put_nowait"})
_ANY_ITEM = "[*]"
_MOST_HOLDERS = 4
_MOST_STATEMENTS = 3  # Any more say nothing of which line to change.
_MOST_FILES = 400
_LARGEST_FILE_BYTES = 1 << 20  # Parsing takes about a second for this much.


@dataclass(frozen=True)
class _Statement:
    steps: tuple[str, ...]
    """To what it adds to: a variable's name, then labels such as `.log` and `["key"]`."""
    line: int
    function: str
    class_name: str
    is_local: bool
    """The variable is the function's own."""


def annotate(
    earlier: Snapshot, snapshot: Snapshot, files: Mapping[str, str], working_folder: str
) -> tuple[Snapshot, bool]:
    """Also tell whether that explains the growth: the largest holder is plain Python, and has a statement.

    `files` gives each module's.
    """
    nodes = list(snapshot.nodes)
    users = [name for name, file in files.items() if not paths.is_library(file)][:_MOST_FILES]
    growing = holders.find([earlier, snapshot])[:_MOST_HOLDERS]
    for holder in growing:
        path = path_to(nodes, holder.index)
        owners = [node.type_name.rpartition(".")[0] for node in path] + [
            path[0].label,
            path[0].label.rpartition(".")[0],
        ]
        found = [
            f"{paths.shorten(files[module], working_folder)}:{statement.line} {statement.function}"
            for module in dict.fromkeys([*users, *filter(files.__contains__, owners)])
            for statement in _statements(files[module])
            if _adds_to(statement, module, path)
        ]
        if len(found := list(dict.fromkeys(found))) <= _MOST_STATEMENTS:
            nodes[holder.index] = nodes[holder.index]._replace(kept_at=tuple(found))
    is_explained = any(nodes[holder.index].kept_at and not holder.is_native for holder in growing[:1])
    return replace(snapshot, nodes=tuple(nodes)), is_explained


def _adds_to(statement: _Statement, module: str, path: Sequence[HeapNode]) -> bool:
    """The statement's steps must be the path's last, and its variable must stand for what comes before them."""
    variable, *steps = statement.steps
    if len(steps) >= len(path):
        return False
    base, *rest = path[len(path) - len(steps) - 1 :]
    if any(
        step != node.label and not (node.label == _ANY_ITEM and step[0] == "[")
        for step, node in zip(steps, rest, strict=True)
    ):
        return False
    if variable in ("self", "cls"):
        name = base.label if base.root else base.type_name
        return name in (f"{module}.{statement.class_name}", statement.class_name) and (
            "." in name or module == "__main__"
        )
    name = re.split(r'[. "]', base.label.removesuffix('"]'))[-1]
    if variable != name:
        return False
    if steps:  # Two names in a row that agree are no accident.
        return True
    owner = path[-2] if len(path) > 1 else base
    if owner.root == "frame":
        return owner.label.removesuffix("()").rpartition(".")[2] == statement.function
    is_closure = base.label.startswith(" → ") and owner.type_name == "function"
    return not statement.is_local and (is_closure or (bool(owner.root) and owner.label == module))


@lru_cache(maxsize=2 * _MOST_FILES)
def _statements(file: str) -> list[_Statement]:
    try:
        if not file.endswith(".py") or not 0 < Path(file).stat().st_size <= _LARGEST_FILE_BYTES:
            return []
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return list(_within(ast.parse(Path(file).read_bytes()), "<module>", "", frozenset()))
    except (OSError, SyntaxError, ValueError, RecursionError):
        return []


def _within(scope: ast.AST, function: str, class_name: str, own_names: frozenset[str]) -> Iterator[_Statement]:
    for node in ast.iter_child_nodes(scope):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            yield from _within(node, node.name, class_name, _own_names(node))
            continue
        if (target := _added_to(node)) and (steps := _steps(target)):
            yield _Statement(steps, target.lineno, function, class_name, steps[0] in own_names)
        yield from _within(node, function, node.name if isinstance(node, ast.ClassDef) else class_name, own_names)


def _own_names(function: ast.AST) -> frozenset[str]:
    nodes = list(ast.walk(function))
    stored = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    shared = {name for node in nodes if isinstance(node, ast.Global | ast.Nonlocal) for name in node.names}
    return frozenset(stored - shared | {node.arg for node in nodes if isinstance(node, ast.arg)})


def _added_to(node: ast.AST) -> ast.expr | None:
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in _ADDING:
        return node.func.value
    if isinstance(node, ast.AugAssign) and isinstance(node.op, ast.Add | ast.BitOr):
        return node.target
    is_new_key = isinstance(node, ast.Subscript) and not isinstance(node.slice, ast.Constant)
    return node.value if is_new_key and isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store) else None


def _steps(node: ast.expr) -> tuple[str, ...]:
    if isinstance(node, ast.Name):
        return (node.id,)
    if not isinstance(node, ast.Attribute | ast.Subscript) or not (before := _steps(node.value)):
        return ()
    if isinstance(node, ast.Attribute):
        return (*before, "." + node.attr)
    key = node.slice.value if isinstance(node.slice, ast.Constant) else None
    return (*before, f'["{key}"]' if isinstance(key, str) else _ANY_ITEM)
