"""The end of a consent: the provider's redirect, and the runs that waited for it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from legate.application.context import AppContext
from legate.application.credentials.resolver import bind, using
from legate.application.results import Result
from legate.domain.errors import ConfigurationError, NotFoundError
from legate.store import vault

_OVER = "this consent is unknown, or is over; `legate auth consent start` begins another"


@dataclass(frozen=True)
class Consent:
    """A user's answer, the provider's reason for a `refusal`, and the `runs` that had waited."""

    credential: str
    user_id: str | None
    granted: bool
    refusal: str | None
    runs: list[Result]


class ConsentAnswered(NotFoundError):
    """A redirect has come again, as after a double click. `granted` is what it did before."""

    def __init__(self, granted: bool) -> None:
        super().__init__(_OVER)
        self.granted = granted


class WaitingRuns(Protocol):
    """The runs that wait for users' consents."""

    async def decide(
        self, credential: str, user_id: str | None, refusal: str | None
    ) -> list[Result]:
        """Close the user's requests for this credential, and return their runs."""

    async def resume(self, runs: list[Result]) -> list[Result]: ...


async def settle(ctx: AppContext, waiting: WaitingRuns, query: Mapping[str, str]) -> Consent:
    """Get the token and record the decisions. Until both are done, the `state` stays good."""
    from legate.application.credentials.oauth_tokens import OAuthTokenCache, OpenConsent, state_id
    from legate.auth.provider import refusal_in

    mask = ctx.masker()
    if not (query.get("state") and (query.get("code") or query.get("error"))):
        raise ConfigurationError("a redirect's URL has a state, and a code or an error")
    id = state_id(query["state"])
    async with ctx.log.locks.hold(("consent", id)):
        entries = map(vault.entry_of, vault.containing(ctx.log, id))
        entry = next((each for each in entries if each[2:3] == ("consent",) and each[-1] == id), ())
        if not (entry and (found := vault.read(ctx.log, entry))):
            raise NotFoundError(_OVER)
        if "granted" in found:
            raise ConsentAnswered(bool(found["granted"]))
        asked, refusal = OpenConsent(**found), None
        if query.get("error"):
            refusal = mask(refusal_in(query)) or "no reason given"
        else:
            with using(asked.credential, mask):
                binding = bind(ctx, mask, asked.credential, asked.scheme, asked.user_id)
                tokens = OAuthTokenCache(ctx, mask, binding)
                await tokens.exchange(query["code"], asked.challenge, query.get("iss"))
        runs = await waiting.decide(asked.credential, asked.user_id, refusal)
        # The other links go too, or whoever reads one later could put their own account in.
        links = vault.starting_with(ctx.log, *entry[:-1])
        await vault.destroy(ctx.log, links, await ctx.actor_id())
        # The answer takes this link's place, until the user's next one.
        await vault.write(ctx.log, entry, {"granted": refusal is None}, await ctx.actor_id())
    return Consent(asked.credential, asked.user_id, refusal is None, refusal, runs)
