"""Turn parsed JSON into records, checking every value against the records' annotations."""

import math
from collections.abc import Callable, Hashable
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, cast, get_args, get_origin, get_type_hints

Record = TypeVar("Record")
_Decoder = Callable[[Any], Any]
_LONGEST_TEXT = 4000
_LARGEST_NUMBER = 2.0**64


def decode(kind: type[Record], value: object) -> Record:
    """Raise `ValueError` or `TypeError` if the value is not such a record."""
    record: Record = _decoder(cast(Hashable, kind))(value)
    return record


@cache
def _decoder(kind: Any) -> _Decoder:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Literal:
        return lambda value: arguments[arguments.index(value)]
    if origin in (Union, UnionType):
        (present,) = (_decoder(argument) for argument in arguments if argument is not NoneType)
        return lambda value: None if value is None else present(value)
    if origin is tuple:
        item = _decoder(arguments[0])
        return lambda value: tuple(map(item, _exactly(list, value)))
    if origin is dict:
        entry = _decoder(arguments[1])
        return lambda value: {key: entry(item) for key, item in _exactly(dict, value).items()}
    if kind in (int, float):
        return lambda value: _number(kind, value)
    if kind is str:
        return lambda value: _exactly(str, value)[:_LONGEST_TEXT]
    if kind is bool:
        return lambda value: _exactly(bool, value)
    return _record_decoder(kind)


def _record_decoder(kind: Any) -> _Decoder:
    fields = {name: _decoder(hint) for name, hint in get_type_hints(kind).items()}
    if issubclass(kind, tuple):
        return lambda value: kind(*[read(item) for read, item in zip(fields.values(), value, strict=False)])
    return lambda value: kind(**{name: fields[name](item) for name, item in _exactly(dict, value).items()})


def _exactly(kind: type, value: Any) -> Any:
    if type(value) is not kind:
        raise TypeError(f"expected {kind.__name__}")
    return value


def _number(kind: type, value: Any) -> Any:
    if type(value) not in (int, kind) or abs(value) > _LARGEST_NUMBER or math.isnan(value):
        raise TypeError(f"expected {kind.__name__}")
    return value
