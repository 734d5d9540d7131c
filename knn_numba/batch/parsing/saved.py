"""Records as the JSON of a model file or of a receipt holds them: a key for each field."""

from collections import Counter
from dataclasses import fields
from types import UnionType
from typing import Any, ClassVar, Self, get_args, get_origin

import numpy as np

from knn_numba.runtime.arrays import Array


class Saved:
    """The base of a dataclass that is saved field by field. Its arrays hold floats."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    def to_json(self) -> dict[str, Any]:
        return {each.name: _plain(getattr(self, each.name)) for each in fields(self)}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        """Undo `to_json`. Each value is made its field's type, or else an error is raised."""
        return cls(**{each.name: _typed(each.type, saved[each.name]) for each in fields(cls)})


def _plain(value: Any) -> Any:
    if isinstance(value, Saved):
        return value.to_json()
    return value.tolist() if isinstance(value, np.ndarray) else value


def _typed(kind: Any, value: Any) -> Any:
    origin, parts = get_origin(kind), get_args(kind)
    if kind is Array:
        return np.array(value, np.float64)
    if origin is UnionType:  # The second part is None.
        return None if value is None else _typed(parts[0], value)
    if origin in (dict, Counter):
        item_kind = parts[1] if origin is dict else int
        return origin({key: _typed(item_kind, item) for key, item in value.items()})
    if origin:
        return origin(_typed(parts[0], item) for item in value)
    return kind.from_json(value) if issubclass(kind, Saved) else kind(value)
