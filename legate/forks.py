"""Surviving `os.fork()`, whose child has the parent's memory and files, but only one thread."""

# A fork runs the latest hook first. These modules' own must come after ours, or it would hold
# their locks while it waits for a thread that needs them.
import concurrent.futures.thread  # noqa: F401
import logging  # noqa: F401
import os
import signal
import sys
import threading
import time
import traceback
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from legate import signals

T = TypeVar("T")

_Hooks = weakref.WeakKeyDictionary[Any, Callable[[Any], object]]

_POLL_S = 0.001
_PATIENCE_S = 0.02
_UNDISTURBED_S = 0.1
_SETTING_UP_S = 20
_SETTING_UP = ("_find_and_load", "cached_property.__get__", "BaseModel.model_rebuild")


_registry = threading.RLock()
_locks: "weakref.WeakSet[threading.RLock]" = weakref.WeakSet()
_held: "list[threading.RLock]" = []
_intervals: list[float] = []
_masks: list[set[int | signal.Signals]] = []
_before: _Hooks = weakref.WeakKeyDictionary()
_in_child: _Hooks = weakref.WeakKeyDictionary()


def lock() -> "threading.RLock":
    """A re-entrant lock that a fork waits for, so that the child finds what it guards whole."""
    with _registry:
        _locks.add(made := threading.RLock())
    return made


def before(owner: T, hook: Callable[[T], object]) -> None:
    """While `owner` lives, call `hook(owner)` before each fork, when no other thread has a lock."""
    with _registry:
        _before[owner] = hook


def in_child(owner: T, hook: Callable[[T], object]) -> None:
    """While `owner` lives, call `hook(owner)` in each child."""
    with _registry:
        _in_child[owner] = hook


def abandon(inherited: object) -> None:
    """Keep an object from ever being finalised, as that would act on what the parent still uses."""
    import ctypes

    ctypes.pythonapi.Py_IncRef(ctypes.py_object(inherited))


def _prepare() -> None:
    """Python forks whatever a hook raises, so Ctrl-C must not end the wait."""
    taken: list[threading.RLock] = []
    deadline = time.monotonic() + _SETTING_UP_S
    while True:
        with suppress(KeyboardInterrupt):
            while _registry not in taken:
                _take_more(taken)
            for owner, hook in list(_before.items()):
                hook(owner)
            # No other thread is to run between the look at their stacks and the fork.
            _intervals.append(sys.getswitchinterval())
            sys.setswitchinterval(_UNDISTURBED_S)
            time.sleep(_POLL_S)
            if not _another_is_setting_up() or time.monotonic() > deadline:
                _held.extend(taken)
                _masks.append(signal.pthread_sigmask(signal.SIG_BLOCK, signals.STOPS))
                return
            _restore_interval()
            _release(taken)
            time.sleep(_PATIENCE_S)


def _take_more(taken: "list[threading.RLock]") -> None:
    """Threads nest the locks in any order, so one that stays busy is waited for with none held."""
    with _registry:
        if not (missing := [each for each in _locks if each not in taken]):
            _registry.acquire()
            taken.append(_registry)
    for each in missing:
        if not each.acquire(timeout=_PATIENCE_S):
            _release(taken)
            each.acquire()
        taken.append(each)


def _another_is_setting_up() -> bool:
    """Whether Legate, on another thread, is in an import or in building something on first use.

    Those hold locks of Python's and pydantic's, and a child would find their work half done.
    """
    for thread, innermost in sys._current_frames().items():
        inside = False
        for frame, _ in traceback.walk_stack(innermost) if thread != threading.get_ident() else ():
            package = str(frame.f_globals.get("__name__")).partition(".")[0]
            if inside and package == "legate":
                return True
            inside |= frame.f_code.co_qualname in _SETTING_UP
            inside |= frame is innermost and package == "pydantic"
    return False


def _release(taken: "list[threading.RLock]") -> None:
    while taken:
        taken.pop().release()


def _restore_interval() -> None:
    while _intervals:
        sys.setswitchinterval(_intervals.pop())


def _resume() -> None:
    _restore_interval()
    mask = _masks.pop()
    taken, _held[:] = _held[:], []  # Another thread may fork as soon as the first is released.
    _release(taken)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _resume_child() -> None:
    signals.reset_in_child()
    _resume()
    for owner, hook in list(_in_child.items()):
        hook(owner)


os.register_at_fork(before=_prepare, after_in_parent=_resume, after_in_child=_resume_child)
