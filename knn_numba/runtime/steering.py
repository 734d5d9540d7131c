"""The one setting by which tests, benchmarks and `warm` overrule what the package would choose.

A small input takes only the paths that suit small inputs. To reach the others, a caller *forces* or
*forbids* the planner's steps by name, or shrinks a named *size*, such as the rows in a block.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

Number = TypeVar("Number", int, float)


class Steering(NamedTuple):
    force: frozenset[str]  # These steps are taken wherever they apply, whatever they cost.
    forbid: frozenset[str]  # These steps are left out, unless nothing else could answer.
    sizes: Mapping[str, Any]


_in_context: ContextVar[Steering | None] = ContextVar("steering", default=None)
_in_process = [Steering(frozenset(), frozenset(), {})]


def current() -> Steering:
    return _in_context.get() or _in_process[-1]


def size(name: str, default: Number) -> Number:
    """Return the size that has been set under this name, or else the default."""
    return current().sizes.get(name, default)  # type: ignore[no-any-return]


def decides(step: str, is_wanted: bool) -> bool:
    """Say whether to take a step: as the costs want, unless it is forced or forbidden."""
    force, forbid, _ = current()
    return step in force or (is_wanted and step not in forbid)


@contextmanager
def steer(
    *, force: Iterable[str] = (), forbid: Iterable[str] = (), everywhere: bool = False, **sizes: Any
) -> Iterator[None]:
    """Add to the setting for the length of a ``with`` block.

    The change reaches the calling thread and the tasks that it gives to the thread pool. With
    ``everywhere``, it reaches all the threads of the process instead.
    """
    outer, forced, forbidden = current(), frozenset(force), frozenset(forbid)
    inner = Steering(
        outer.force - forbidden | forced,
        outer.forbid - forced | forbidden,
        {**outer.sizes, **sizes},
    )
    token = _in_context.set(None if everywhere else inner)
    _in_process.extend([inner] * everywhere)
    try:
        yield
    finally:
        _in_context.reset(token)
        if everywhere:
            _in_process.pop()
