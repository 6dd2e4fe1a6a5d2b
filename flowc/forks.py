"""Lets objects that hold threads, locks or connections cope with `os.fork`."""

from __future__ import annotations

import os
from collections.abc import Callable
from weakref import WeakSet


class ForkAware:
    """A subclass calls `watch_forks` once it is set up, and overrides what it needs."""

    #: Objects take their locks before a fork in this order, which is also the order of their use.
    fork_order = 0

    def watch_forks(self) -> None:
        _watching.add(self)

    def before_fork(self) -> None:
        """In the parent."""

    def after_fork(self, *, in_child: bool) -> None:
        """In both. A child has only the thread that forked, and shares its parent's open files."""


def in_forked_child(reset: Callable[[], object]) -> None:
    """Has each child of this process call `reset` first, for what a module holds."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=reset)


_watching: WeakSet[ForkAware] = WeakSet()
_forking: list[list[ForkAware]] = []


def _before() -> None:
    # Copied first: another thread may add to the set, and each that is told must be told again.
    told = list(_watching.copy())
    for each in sorted(told, key=lambda each: (each.fork_order, id(each))):
        each.before_fork()
    _forking.append(told)


def _after(*, in_child: bool) -> None:
    for each in _forking.pop():
        each.after_fork(in_child=in_child)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before,
        after_in_parent=lambda: _after(in_child=False),
        after_in_child=lambda: _after(in_child=True),
    )
