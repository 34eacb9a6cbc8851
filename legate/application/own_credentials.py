"""The credential that a secret becomes when it is given in place of a credential's name."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from legate.auth.credentials import checked
from legate.domain.values import digest

if TYPE_CHECKING:
    from legate.application.auth import Auth


@contextmanager
def stored_for(auth: Auth, owner: str, type: str, **values: str) -> Iterator[str]:
    """Gives the credential's name. If the block fails, the credentials are as they were."""
    name = re.sub(r"[^\w.-]", "-", owner, flags=re.ASCII)[:54]
    name += "" if name == owner else f"-{digest(ascii(owner))[:8]}"
    if name in (each.name for each in auth.credentials()):
        checked(type, values)
        yield name
        auth.rotate_credential(name, **values)
        return
    auth.create_credential(name, type, **values)
    try:
        yield name
    except Exception:
        auth.delete_credential(name)
        raise
