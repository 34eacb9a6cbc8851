"""Token counts and cost, under each name that servers give them."""

import math

from pydantic import AliasChoices, Field

from legate.domain.messages import Usage
from legate.domain.values import Count, Json
from legate.models.wire import Document


class _Details(Document):
    cached_tokens: Count = 0
    cache_write_tokens: Count = 0
    reasoning_tokens: Count = 0
    audio_tokens: Count = 0


class _CostDetails(Document):
    upstream_inference_cost: Json = None


class Counts(Document):
    """The `usage` of Chat Completions or of Responses."""

    input: Count = Field(0, validation_alias=AliasChoices("prompt_tokens", "input_tokens"))
    output: Count = Field(0, validation_alias=AliasChoices("completion_tokens", "output_tokens"))
    total_tokens: Count = 0
    cached: Count = Field(
        0,
        validation_alias=AliasChoices(
            "num_cached_tokens", "prompt_cache_hit_tokens", "cached_tokens"
        ),
    )
    input_details: _Details = Field(
        default_factory=_Details,
        validation_alias=AliasChoices("prompt_tokens_details", "input_tokens_details"),
    )
    output_details: _Details = Field(
        default_factory=_Details,
        validation_alias=AliasChoices("completion_tokens_details", "output_tokens_details"),
    )
    cost: Json = None
    is_byok: bool = False
    cost_details: _CostDetails = Field(default_factory=_CostDetails)

    def usage(self) -> Usage:
        """Return the counts as a Usage."""
        cost = _dollars(self.cost)
        if self.is_byok and cost is not None:
            # With the user's own key, OpenRouter's figure is only its fee.
            upstream = _dollars(self.cost_details.upstream_inference_cost)
            cost = None if upstream is None else cost + upstream
        return Usage(
            input_tokens=self.input,
            # Some servers count reasoning in the total alone.
            output_tokens=max(self.output, self.total_tokens - self.input),
            cached_tokens=self.input_details.cached_tokens or self.cached,
            cache_write_tokens=self.input_details.cache_write_tokens,
            reasoning_tokens=self.output_details.reasoning_tokens,
            audio_tokens=self.input_details.audio_tokens,
            cost=cost,
        )


def _dollars(value: Json) -> float | None:
    return value if type(value) in (int, float) and 0 <= value < math.inf else None
