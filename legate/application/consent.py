"""The end of a consent: the provider's redirect, and the runs that waited for it."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

from legate.application import vault
from legate.application.binding import bind, using
from legate.application.core import Core
from legate.application.pending import PendingRequests, record_consent
from legate.application.results import Result
from legate.application.running import Runner
from legate.domain.errors import ConfigurationError, ConflictError, LegateError, NotFoundError
from legate.domain.events import SessionStarted


@dataclass(frozen=True)
class Consent:
    """`refusal` is the provider's reason, if it is not `granted`. `runs` had waited for it."""

    credential: str
    user_id: str | None
    granted: bool
    refusal: str | None
    runs: list[Result]


async def settle(runner: Runner, query: Mapping[str, str]) -> Consent:
    """Get the token and record the decisions. Until both are done, the `state` stays good."""
    from legate.application.tokens import Asked, Tokens, state_id
    from legate.auth.provider import refusal_in

    core, mask = runner.core, runner.core.masker()
    if not (query.get("state") and (query.get("code") or query.get("error"))):
        raise ConfigurationError("a redirect's URL has a state, and a code or an error")
    id = state_id(query["state"])
    async with core.log.locks.hold(("consent", id)):
        entries = map(vault.entry_of, vault.containing(core.log, id))
        entry = next((each for each in entries if each[2:3] == ("consent",) and each[-1] == id), ())
        if not (entry and (found := vault.read(core.log, entry))):
            raise NotFoundError(
                "this consent is unknown, or is over; `legate auth consent start` begins another"
            )
        asked, refusal = Asked(**found), None
        if query.get("error"):
            refusal = mask(refusal_in(query)) or "no reason given"
        else:
            with using(asked.credential, mask):
                binding = bind(core, mask, asked.credential, asked.scheme, asked.user_id)
                tokens = Tokens(core, mask, binding)
                await tokens.exchange(query["code"], asked.challenge, query.get("iss"))
        runs = await asyncio.to_thread(_decide, runner, asked.credential, asked.user_id, refusal)
        # The other links go too, or whoever reads one later could put their own account in.
        links = vault.starting_with(core.log, *entry[:-1])
        await vault.destroy(core.log, links, await core.actor_id())
    return Consent(asked.credential, asked.user_id, refusal is None, refusal, runs)


def _decide(
    runner: Runner, credential: str, user_id: str | None, refusal: str | None
) -> list[Result]:
    requests, runs = PendingRequests(runner.core, runner), {}
    reason = refusal and f"the provider answered {refusal}"
    for request in requests.list():
        if request.credential == credential and _is_of(runner.core, request.session_id, user_id):
            with suppress(ConflictError, NotFoundError):  # It has just been closed.
                result = record_consent(requests, request.id, reason)
                runs[result.session_id] = result
    return list(runs.values())


def _is_of(core: Core, session_id: str, user_id: str | None) -> bool:
    name = core.log.find("session", session_id)
    started = name and next(core.log.read(name, page=1)).event
    return isinstance(started, SessionStarted) and started.user_id == user_id


async def go_on(runner: Runner, consent: Consent) -> Consent:
    """A run that this process cannot continue stays suspended, and holds up no other."""

    async def resume(run: Result) -> Result:
        try:
            return await runner.resume(run.session_id, None, decided_in=run.run_id)
        except LegateError as error:
            return replace(run, error_message=f"the decision is recorded, but {error}")

    return replace(consent, runs=await asyncio.gather(*map(resume, consent.runs)))
