"""An agent's inbound webhook, as its definition has it, and the signature of a delivery."""

import hmac
import re
from collections.abc import Iterator
from datetime import datetime
from typing import Literal, get_args

from legate.domain.values import Frozen

Step = Literal["validator", "transformer", "session_extractor"]
STEPS: tuple[Step, ...] = get_args(Step)
Outcome = Literal["accepted", "repeated", "ignored", "refused"]
IN_CODE = "<function>"
"""Stored in place of a step that is a Python object, so that no process silently skips it."""

SIGNATURE_HEADER = "X-Hub-Signature-256"
SECRET_FORM = "give ENV:NAME or the name of a credential, never the secret itself"

_SECRET = re.compile(r"ENV:[A-Za-z_]\w*|\w[\w.-]{0,63}", re.ASCII)


class Webhook(Frozen):
    """`secret` is `ENV:NAME` or a credential's name. Any step may be `module:function`.

    Otherwise `validator` is a registered name, and the other two steps are templates.
    """

    enabled: bool = True
    secret: str | None = None
    allow_unsigned: bool = False
    validator: str | None = None
    transformer: str | None = None
    session_extractor: str | None = None

    @property
    def templates(self) -> dict[str, str]:
        steps = {"transformer": self.transformer, "session_extractor": self.session_extractor}
        return {step: text for step, text in steps.items() if text}

    def faults(self) -> Iterator[str]:
        if self.secret is not None and not names_a_secret(self.secret):
            yield f"secret: {SECRET_FORM}"
        if self.secret and self.allow_unsigned:
            yield "allow_unsigned: it is for a webhook that has no secret"
        for step in STEPS:
            if (text := getattr(self, step)) is not None and not text.strip():
                yield f"{step}: it is empty; leave it out"


class Delivery(Frozen):
    """`session_id` is None if there was no run, or its session has been erased."""

    time: datetime
    agent: str
    delivery_id: str | None
    outcome: Outcome
    reason: str | None
    session_id: str | None
    run_id: str | None


def names_a_secret(text: str) -> bool:
    return bool(_SECRET.fullmatch(text))


def signature(secret: str, body: bytes) -> str:
    return "sha256=" + hmac.digest(secret.encode(errors="surrogateescape"), body, "sha256").hex()
