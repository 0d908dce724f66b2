"""Which libraries a frame or a type's name belongs to."""

import re

_QUALIFIED = re.compile(r"(?<![\w.:])[A-Za-z_]\w*(?:(?:\.|::)\w+)+")
_NAMESPACE = re.compile(r"(?<![\w:])(\w+)::")
_BINARY = re.compile(r"(?:lib)?(\w+)[\w.+-]*\.(?:so|pyd|dylib|dll)[\d.]*")


def of_frame(file: str, function: str) -> set[str]:
    """Return the top-level package, a binary's bare name, and the outermost namespace of a C++ or Rust function.

    `file` is shortened, so an installed file's path starts with its package.
    """
    package, *inside = file.split("/")
    binary = _BINARY.fullmatch(file.rpartition("/")[2])
    return {*([package] if inside else []), *([binary[1]] if binary else []), *_NAMESPACE.findall(function)}


def qualified_names(text: str) -> set[str]:
    """Return names such as `torch.Tensor` and `dnnl::impl::primitive_t`."""
    return set(_QUALIFIED.findall(text))


def of_name(qualified_name: str) -> str:
    return re.split(r"[.:]", qualified_name)[0]
