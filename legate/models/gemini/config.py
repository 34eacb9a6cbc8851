"""A request's instruction, tools, output format and settings, as Gemini's config."""

import re

from legate.domain.messages import Request, ToolSpec
from legate.domain.values import Json
from legate.models import schemas
from legate.models.concessions import NO_JSON_MODE, Concession, Concessions, takes_schema
from legate.models.names import wire_name
from legate.models.wire import extra_of

_NO_LEVEL = {
    level: Concession(("thinking",)) for level in ("MINIMAL", "LOW", "MEDIUM", "HIGH", "budget")
}
CONCESSIONS = tuple(_NO_LEVEL.values())

_LEVELS = {
    "off": ("MINIMAL", "LOW"),
    "low": ("LOW", "MINIMAL"),
    "medium": ("MEDIUM", "HIGH"),
    "high": ("HIGH",),
}
_BUDGETS = {"off": 0, "low": 1024, "medium": 8192, "high": 24_576}
_LEAST_BUDGET_OF_PRO = 128
_NEVER_THINKS = re.compile(r"gemini-(1\.|2\.0)|gemma-[1-3]")
_LACKS_MINIMAL = re.compile(r"-pro|gemini-(3\.[7-9]|4)")


def config(model: str, request: Request, made: Concessions) -> dict[str, Json]:
    """Build the config of a request for `model`."""
    settings = request.settings
    built: dict[str, Json] = {
        "system_instruction": request.system or None,
        "temperature": request.temperature,
        "top_p": settings.top_p,
        "seed": settings.seed,
        "max_output_tokens": settings.max_output_tokens,
        "stop_sequences": list(settings.stop) or None,
        "thinking_config": _thinking(model, settings.reasoning, made),
        "automatic_function_calling": {"disable": True},
        "automatic_continuation": False,
    }
    if extra := extra_of(request):
        built["http_options"] = {"extra_body": extra}
    if request.tools:
        built["tools"] = [{"function_declarations": list(map(_declaration, request.tools))}]
    if request.output_schema is not None and NO_JSON_MODE not in made:
        built["response_mime_type"] = "application/json"
    if request.output_schema is not None and takes_schema(made):
        # Gemini refuses a `$ref` that has neighbours, or that loops through a required property.
        schema = schemas.inlined(request.output_schema, "the output")
        built["response_json_schema"] = schemas.with_items(schema)
    return built


def _thinking(model: str, wanted: str | None, made: Concessions) -> dict[str, Json] | None:
    if wanted is None or _NEVER_THINKS.search(model):
        return None
    if "gemini-2.5" in model:
        least = _LEAST_BUDGET_OF_PRO if "-pro" in model else 0
        budget = {"thinking_budget": max(_BUDGETS[wanted], least)}
        return None if _NO_LEVEL["budget"] in made else budget
    for level in _LEVELS[wanted]:
        if _NO_LEVEL[level] not in made and not (
            level == "MINIMAL" and _LACKS_MINIMAL.search(model)
        ):
            return {"thinking_level": level}
    return None


def _declaration(tool: ToolSpec) -> dict[str, Json]:
    schema = schemas.parameters(tool, inline=True)
    takes_any = any(map(schema.get, ("properties", "additionalProperties", "patternProperties")))
    return {
        "name": wire_name(tool.name),
        "description": tool.description,
        "parameters_json_schema": schema if takes_any else None,
    }
