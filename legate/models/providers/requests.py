"""Build the arguments of one call of Pydantic AI from a Request."""

import re
import warnings
from dataclasses import dataclass
from typing import Any, cast

from pydantic_ai.messages import InstructionPart, ModelMessage
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.profiles.anthropic import ANTHROPIC_THINKING_BUDGET_MAP
from pydantic_ai.settings import ModelSettings, ThinkingLevel
from pydantic_ai.tools import ToolDefinition

from legate.domain.messages import Message, Request
from legate.domain.values import Json
from legate.models import schemas
from legate.models.names import wire_name
from legate.models.providers import history, reasoning
from legate.models.providers.formats import Format
from legate.models.providers.messages import converted
from legate.models.providers.target import Target
from legate.models.wire import extra_of

_CLAUDE_OUTPUT_TOKENS = 32_000
_CLAUDE_3 = re.compile(r"claude-3(?![.-]7)")
_HIGHEST_TEMPERATURES = {"bedrock": 1.0, "mistral": 1.5}
_LEVELS: tuple[ThinkingLevel, ...] = ("high", "medium", "low", "minimal")


@dataclass(frozen=True)
class Prepared:
    messages: list[ModelMessage]
    settings: ModelSettings
    parameters: ModelRequestParameters
    fields: dict[str, Json]
    """Fields of the body that Pydantic AI has no way to send."""


def prepare(request: Request, target: Target, form: Format) -> Prepared:
    messages = history.well_formed(request, target)
    settings = _settings(request, target)
    extra = extra_of(request)
    if target.is_claude:
        messages = _fit_thinking(messages, settings, extra, target)
    fields: dict[str, Json] = {}
    if target.provider == "mistral":
        fields = form.response_format() | extra
    elif target.provider == "bedrock":
        settings["bedrock_additional_model_requests_fields"] = extra
    elif extra:
        settings["extra_body"] = extra
    parameters = _parameters(request, target, form)
    return Prepared(converted(messages, target), cast(ModelSettings, settings), parameters, fields)


def _parameters(request: Request, target: Target, form: Format) -> ModelRequestParameters:
    system = form.system(request)
    parameters = ModelRequestParameters(
        function_tools=[
            ToolDefinition(
                name=wire_name(tool.name),
                description=tool.description,
                parameters_json_schema=schemas.parameters(tool, inline=True),
            )
            for tool in request.tools
        ],
        instruction_parts=[InstructionPart(system)] if system.strip() else [],
        prompted_output_template=False,
    )
    if form.schema:
        strict = None if target.has_blocks else False
        parameters.output_mode = "native"
        parameters.output_object = OutputObjectDefinition(form.schema, name="output", strict=strict)
    elif form.kind == "object":
        parameters.output_mode = "prompted"
    return parameters


def _settings(request: Request, target: Target) -> dict[str, Any]:
    asked = request.settings
    # The others cache unasked, and Gemini at OpenRouter would charge for being asked.
    needs_asking = target.has_blocks or (target.provider == "openrouter" and target.is_claude)
    settings: dict[str, Any] = {
        "temperature": _temperature(request.temperature, target),
        "max_tokens": asked.max_output_tokens or _required_limit(target),
        "top_p": asked.top_p,
        "seed": asked.seed,
        "stop_sequences": list(asked.stop) or None,
        "thinking": False if asked.reasoning == "off" else asked.reasoning,
        "cache": asked.cache if needs_asking else None,
        # Responses would otherwise keep the conversation at Azure.
        "openai_store": False if "Responses" in type(target.model).__name__ else None,
    }
    samples = request.temperature is not None or asked.top_p
    can_sample = not target.profile.get("anthropic_disallows_sampling_settings")
    if target.provider == "anthropic" and samples and can_sample:
        # The SDK's own version of the API takes neither, for any model.
        settings["extra_headers"] = {"anthropic-version": "2023-06-01"}
    return {name: value for name, value in settings.items() if value is not None}


def _temperature(asked: float | None, target: Target) -> float | None:
    """Lower a temperature to the highest that the model takes, which may be a fallback."""
    highest = 1.0 if target.is_claude else _HIGHEST_TEMPERATURES.get(target.provider)
    if asked is None or highest is None or asked <= highest:
        return asked
    warnings.warn(
        f"{target.name} takes no temperature above {highest:g}, and gets that", stacklevel=1
    )
    return highest


def _required_limit(target: Target) -> int | None:
    """Anthropic requires a limit, and Bedrock's own for Claude is small."""
    if not (target.is_claude and target.has_blocks):
        return None
    return 4096 if _CLAUDE_3.search(target.name) else _CLAUDE_OUTPUT_TOKENS


def _fit_thinking(
    messages: list[Message], settings: dict[str, Any], extra: dict[str, Json], target: Target
) -> list[Message]:
    """Fit `settings` and `extra` to Claude's rules, and return the messages to go with them."""
    profile, level = target.profile, settings.get("thinking")
    if not profile.get("anthropic_supports_adaptive_thinking"):
        # Thinking on a budget cannot begin in the middle of a turn, nor use the whole limit.
        turn = history.open_turn(messages)
        if turn and not reasoning.kept(turn[0], target):
            level = None
            settings.pop("thinking", None)
            extra.pop("thinking", None)
        elif level and (limit := settings.get("max_tokens")):
            lower = _LEVELS[_LEVELS.index(level) :]
            level = next((it for it in lower if ANTHROPIC_THINKING_BUDGET_MAP[it] < limit), False)
            settings["thinking"] = level
    match extra.get("thinking"), settings.get("max_tokens"):
        # A summary has the agent's `extra`, but not the output limit that made room for it.
        case {"budget_tokens": int(budget), **rest}, int(limit) if budget >= limit:
            extra["thinking"] = rest | {"budget_tokens": limit // 2}
    by_default = level is None and profile.get("thinking_enabled_by_default")
    by_extra = "thinking" in extra or "reasoning" in extra
    if not (level or by_default or by_extra or profile.get("thinking_always_enabled")):
        return [message.model_copy(update={"opaque": None}) for message in messages]
    binds = target.provider == "anthropic" and profile.get("anthropic_binds_thinking_blocks")
    if binds and not by_extra:
        # A thought is bound to all that came before it, which compaction and context change.
        binding = {"prefix_mismatch_behavior": "drop_block"}
        extra["thinking"] = {"type": "adaptive", "block_binding": binding}
    return messages
