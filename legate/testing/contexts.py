"""A context for calling a tool, a callback or an approval rule by itself."""

import uuid
from collections.abc import Mapping, Sequence
from typing import Any, cast

from legate.application.sync import background_loop
from legate.auth.access import Access
from legate.domain.attachments import Attachment, checked
from legate.domain.errors import ToolAuthError
from legate.domain.session.state import canonical_state
from legate.domain.validation import unknown
from legate.tools.context import Deps_co, ToolContext, ToolState


def tool_context(
    *,
    deps: Deps_co | None = None,
    user_id: str | None = None,
    state: Mapping[str, Any] | None = None,
    input: str = "",
    attachments: Sequence[Attachment] = (),
    earlier_attachments: Sequence[Attachment] = (),
    secrets: Mapping[str, str] | None = None,
    agent: str = "test",
    app_name: str = "test",
    session_id: str = "test",
    run_id: str = "test",
    idempotency_key: str | None = None,
) -> ToolContext[Deps_co]:
    """Make a `ToolContext` that belongs to no run, and opens no store.

    `deps` is the value itself. Read the tool's changes from the context's `state` afterwards.
    `secrets` are what `context.secret(name)` gives. `context.http` adds no credentials, and may
    reach a test's own server on loopback.
    """
    return ToolContext(
        app_name=app_name,
        agent=agent,
        user_id=user_id,
        session_id=session_id,
        run_id=run_id,
        input=input,
        idempotency_key=idempotency_key or uuid.uuid4().hex,
        state=ToolState(canonical_state(state or {}), user_id=user_id),
        attachments=checked(attachments),
        earlier_attachments=checked(earlier_attachments),
        _deps=deps,
        _access=cast(Access, _GivenSecrets(secrets or {})),
        _loop=background_loop(),
    )


class _GivenSecrets:
    """Gives the secrets of a test, and adds no credential to a request."""

    allows_private_urls = True

    def __init__(self, secrets: Mapping[str, str]) -> None:
        self._secrets = secrets

    def secret(self, credential: str, field: str | None = None) -> str:
        name = f"{credential}.{field}" if field else credential
        if name not in self._secrets:
            fault = unknown("secret", name, self._secrets)
            raise ToolAuthError(f"{fault}; give it as tool_context(secrets=...)")
        return self._secrets[name]

    async def authorize(self, request: object, credential: str | None, scheme: str | None) -> bool:
        return False

    async def rejected(self) -> bool:
        return False

    def masked(self, text: str, *, cut: bool = False) -> str:
        return text
