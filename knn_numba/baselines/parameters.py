"""Checks of the baselines' parameters, worded as scikit-learn's are."""

import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any, NoReturn

import numpy as np

from knn_numba.estimator.validation import InvalidParameterError


def refuse(model: object, name: str, expected: str) -> NoReturn:
    raise InvalidParameterError(
        f"The {name!r} parameter of {type(model).__name__} must be {expected}. "
        f"Got {getattr(model, name)!r} instead."
    )


def choice(model: object, name: str, options: Sequence[str]) -> str:
    value = getattr(model, name)
    if not isinstance(value, str) or value not in options:
        refuse(model, name, " or ".join(map(repr, options)))
    return value


def flag(model: object, name: str) -> bool:
    value = getattr(model, name)
    if not isinstance(value, bool | np.bool_):
        refuse(model, name, "True or False")
    return bool(value)


def integer(model: object, name: str, least: int) -> int:
    value = getattr(model, name)
    if not isinstance(value, Integral) or int(value) < least:
        refuse(model, name, f"an int of at least {least}")
    return int(value)


def real(value: Any) -> float:
    """Return ``value`` as a float, or else NaN, which fails every test of its range."""
    return float(value) if isinstance(value, Real) else math.nan
