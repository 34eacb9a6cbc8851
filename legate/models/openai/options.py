"""The parts of a request that Chat Completions and Responses choose alike."""

import re

from legate.domain.attachments import Attachment
from legate.domain.messages import Request
from legate.domain.values import Json
from legate.models import schemas
from legate.models.concessions import NO_JSON_MODE, Concession, Concessions, takes_schema
from legate.models.wire import data_url

REASONS = re.compile(r"o[1-9]|gpt-(?!5-chat)[5-9]")
"""Matches the names of OpenAI's reasoning models."""
NEVER_REASONS = re.compile(r"(ft:|chat)?gpt-([34]|5-chat)")

NO_EFFORT = {
    # A refusal of reasoning beside tools is no reason to drop what the user asked for.
    effort: Concession((rf"reasoning[._ ]effort|'reasoning'|think|'{effort}'", r"^(?!.*tools)"))
    for effort in ("none", "minimal", "low", "medium", "high")
}
_REASONS_IF_ASKED = re.compile(r"gpt-5\.[1-4](?!\d)")


def effort(model: str, request: Request, made: Concessions) -> str | None:
    """Return the reasoning effort to ask for. `off` is the least that the model takes."""
    wanted = request.settings.reasoning
    if wanted is None or NEVER_REASONS.match(model):
        return None
    choices = ("none", "minimal", "low") if wanted == "off" else (wanted,)
    return next((choice for choice in choices if NO_EFFORT[choice] not in made), None)


def sampling(model: str, request: Request) -> dict[str, Json]:
    """Return `temperature` and `top_p`, unless the model refuses them because it reasons."""
    at_rest = _REASONS_IF_ASKED.match(model) and request.settings.reasoning in (None, "off")
    if REASONS.match(model) and not at_rest:
        return {}
    return {"temperature": request.temperature, "top_p": request.settings.top_p}


def output_format(request: Request, made: Concessions) -> dict[str, Json] | None:
    """Return the best format that the server has not refused, as Responses writes it."""
    if request.output_schema is None or NO_JSON_MODE in made:
        return None
    if not takes_schema(made):
        return {"type": "json_object"}
    # Strict mode would refuse open objects and optional properties.
    schema = schemas.with_items(request.output_schema)
    return {"type": "json_schema", "name": "output", "schema": schema, "strict": False}


def document(file: Attachment) -> dict[str, Json]:
    """Return the fields of a PDF. OpenAI tells a file's type by its name."""
    name = file.name or "document"
    name = name if name.endswith(".pdf") else f"{name}.pdf"
    return {"filename": name, "file_data": data_url(file)}
