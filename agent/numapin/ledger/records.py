"""Named tuples as JSON values, and back. A field at its default is left out."""

from collections.abc import Mapping
from types import UnionType
from typing import Any, TypeVar, get_args, get_origin

from numapin.model.idset import IdSet

T = TypeVar("T")


def plain(value: Any) -> Any:
    if isinstance(value, IdSet):
        return str(value)
    if hasattr(value, "_fields"):
        defaults = value._field_defaults
        fields = value._asdict().items()
        return {k: plain(v) for k, v in fields if k not in defaults or v != defaults[k]}
    if isinstance(value, Mapping):
        return {key: plain(inner) for key, inner in value.items()}
    return [plain(inner) for inner in value] if isinstance(value, tuple | list) else value


def typed(record: type[T], data: Mapping[str, Any]) -> T:
    """By the record's annotations, which must not be postponed. Other keys are passed over."""
    fields = record.__annotations__.items()
    return record(**{name: _value(hint, data[name]) for name, hint in fields if name in data})


def _value(hint: Any, data: Any) -> Any:
    if data is None:
        return None
    if isinstance(hint, UnionType):
        hint = get_args(hint)[0]
    if hint is IdSet:
        return IdSet.parse(data)
    if hasattr(hint, "_fields"):
        return typed(hint, data)
    if get_origin(hint) is tuple:
        return tuple(_value(get_args(hint)[0], inner) for inner in data)
    if get_origin(hint) is Mapping:
        return {key: _value(get_args(hint)[1], inner) for key, inner in data.items()}
    return data
