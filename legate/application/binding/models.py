"""Find, activate and check an agent's models."""

from collections.abc import Iterable, Sequence
from contextlib import AsyncExitStack, suppress

from legate.application.binding import activation
from legate.application.context import AppContext
from legate.application.settings import with_dotenv_hint
from legate.domain.errors import ConfigurationError
from legate.domain.messages import NO_SETTINGS, ModelError, Usage
from legate.domain.session.contents import Blueprint
from legate.models.base import Model, ModelUnavailable
from legate.models.prices import list_price
from legate.models.registry import resolve_model


class Models(dict[str, Model]):
    """Models by name. A team shares them, so that a local one loads once."""

    def __missing__(self, name: str) -> Model:
        return self.setdefault(name, resolve_model(name))


async def activated(ctx: AppContext, parts: Iterable[object]) -> AsyncExitStack:
    try:
        return await activation.activate(list(parts))
    except ConfigurationError as error:
        raise with_dotenv_hint(error, ctx.settings) from None


async def activate_model(
    ctx: AppContext, active: AsyncExitStack, model: Model, is_alone: bool
) -> None:
    """Activate a model until `active` closes. Among several, one that is down fails when called."""
    with suppress(*[] if is_alone else [ModelUnavailable]):
        active.push_async_exit(await activated(ctx, [model]))


async def check_models(team: Blueprint, agent: Blueprint, models: Sequence[Model]) -> None:
    """Raise if the agent's model or a fallback could never serve it, before an outage shows it."""
    for blueprint, model in zip(agent.by_model, models, strict=True):
        definition = blueprint.definition
        settings, where = definition.model_settings or NO_SETTINGS, f"agent {definition.name!r}"
        if "tools" in settings.extra and (blueprint.tools or definition.mcp_servers):
            raise ConfigurationError(
                f"{where}: model_settings.extra.tools would replace its tools. "
                "Give the provider's own tools to an agent that has no others, and delegate to that"
            )
        if check := getattr(model, "check_settings", None):
            try:
                check(settings)
            except ModelError as error:
                raise ConfigurationError(f"{where}: {model.name}: {error}") from None
        if blueprint is agent or not (definition.budget and definition.budget.limits_cost):
            continue
        prices = team.prices_of(blueprint)
        if not prices and await list_price(model.name, Usage(input_tokens=1), settings) is None:
            raise ConfigurationError(
                f"{where}: its fallback {model.name} has no known price, so its budget could not "
                "be kept. Limit tokens in place of cost, or fall back to a model on the price list"
            )
