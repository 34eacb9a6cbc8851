"""The credential that a secret becomes when it is given in place of a credential's name."""

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from legate.application.credentials.definitions import AuthDefinitions
from legate.auth.credentials import ENV, checked
from legate.domain.values import digest


@contextmanager
def stored_for(auth: AuthDefinitions, owner: str, type: str, **values: str) -> Iterator[str]:
    """Store the values as a credential named after `owner`, and yield its name.

    If the block fails, the credentials are left as they were.
    """
    name = re.sub(r"[^\w.-]", "-", owner, flags=re.ASCII)[:54]
    if name != owner:
        name += f"-{digest(ascii(owner))[:8]}"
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


def named_secret(auth: AuthDefinitions, given: str, owner: str) -> AbstractContextManager[str]:
    """Yield `given` if it is `ENV:NAME` or a credential's name. Store any other as a credential."""
    if given.startswith(ENV) or given in (each.name for each in auth.credentials()):
        return nullcontext(given)
    return stored_for(auth, owner, "api_key", api_key=given)
