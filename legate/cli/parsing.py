"""Parse the values of options and arguments. A malformed one ends the command with status 2."""

import json
import re
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from legate.cli.render.terminal import fail

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def pairs(items: Sequence[str], form: str) -> dict[str, str]:
    """Parse arguments of the form NAME=VALUE."""
    found: dict[str, str] = {}
    for item in items:
        name, equals, value = item.partition("=")
        if not (name and equals):
            fail(f"{item!r} is not of the form {form}", 2)
        if name in found:
            fail(f"{name!r} is given twice", 2)
        found[name] = value
    return found


def names_in(*lists: str) -> list[str]:
    """Split arguments of the form A,B into names, which may contain spaces."""
    return [name.strip() for name in ",".join(lists).split(",") if name.strip()]


def parse_json(text: str, where: str) -> Any:
    try:
        return json.loads(text.removeprefix("\ufeff"))  # As in "$(cat FILE)".
    except (ValueError, RecursionError) as error:
        fail(f"{where} is not JSON ({error}); text needs double quotes", 2)


def parse_state(items: Sequence[str], option: str) -> dict[str, Any]:
    given = pairs(items, "KEY=JSON")
    return {key: parse_json(text, f"{option} {key}") for key, text in given.items()}


def parse_age(text: str) -> timedelta:
    if not (match := re.fullmatch(r"([0-9]{1,8})([smhdw])", text)):
        fail(f"{text!r} is not an age; give a number and s, m, h, d or w, as in 30d", 2)
    return timedelta(**{_UNITS[match[2]]: int(match[1])})
