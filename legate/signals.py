"""SIGINT and SIGTERM in a server or a worker, which handles them itself and drains."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

STOPS = (signal.SIGINT, signal.SIGTERM)

_handled = _arrived = False


@contextmanager
def handling_stops() -> Iterator[None]:
    """For as long as the process has its own handlers, which call `note_stop`."""
    global _handled, _arrived
    _handled = True
    try:
        yield
    finally:
        _handled = _arrived = False


def note_stop() -> None:
    global _arrived
    _arrived = True


def is_stopping() -> bool:
    """Whether one has come. Ctrl-C sends it to the children of tools too, which die of it."""
    return _arrived


def reset_in_child() -> None:
    """With the parent's handlers, it would outlive the SIGTERM by which a pool ends it."""
    global _handled, _arrived
    if _handled:
        signal.set_wakeup_fd(-1)  # An event loop's is shared with the parent, which would stop.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
    _handled = _arrived = False
