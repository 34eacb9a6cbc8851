"""What the examples share: a store of their own, and a model that needs no key."""

import os
import sys
from pathlib import Path

from legate import Event, Result, configure
from legate.testing import ScriptedModel

REAL_MODEL = os.environ.get("LEGATE_MODEL")

# Wherever an example is started from, its sessions stay out of your own store.
configure(home=Path(__file__).parent / ".legate")
print(f"Model: {REAL_MODEL or 'scripted. Set LEGATE_MODEL for a real one.'}\n")


def model(*script) -> str | ScriptedModel:
    """The real model if there is one, or else one that gives these replies in order."""
    return REAL_MODEL or ScriptedModel(script)


def trace(event: Event) -> None:
    """For `on_event`: print what each tool and each child agent comes back with."""
    data = event.data
    if event.type == "tool.finished":
        print(f"  tool {data['tool']}: {data['error'] or data['result']}")
    elif event.type == "child.finished":
        print(f"  agent {data['agent']}: {data['error'] or data['answer']}")


def show(result: Result) -> None:
    """Print the answer. A run that fails does not raise, so this is also where it ends."""
    if not result.success:
        sys.exit(f"{result.status}: {result.error_message}")
    print(result.answer)
    if result.best_effort:
        print(f"(a best effort: {result.best_effort})")
