"""Close the consent requests that a user has answered, and resume their runs."""

import asyncio
from contextlib import suppress
from dataclasses import replace

from legate.application.repositories.sessions import read_session
from legate.application.results import Result
from legate.application.runs.approvals import PendingRequests, record_consent
from legate.application.runs.runner import Runner
from legate.domain.errors import ConflictError, LegateError, NotFoundError
from legate.domain.session.accounts import MIXED


class ConsentRequests:
    def __init__(self, requests: PendingRequests, runner: Runner) -> None:
        self._requests = requests
        self._runner = runner

    async def decide(
        self, credential: str, user_id: str | None, refusal: str | None
    ) -> list[Result]:
        """Close the user's requests for this credential, and return their runs."""
        log, runs = self._runner.ctx.log, {}
        reason = refusal and f"the provider answered {refusal}"
        for request in await self._requests.list_async():
            if request.credential != credential:
                continue
            # No consent can serve a mixed session, so its call is let go, to fail and say why.
            if read_session(log, request.session_id).consenter in (user_id, MIXED):
                with suppress(ConflictError, NotFoundError):  # It has just been closed.
                    result = await record_consent(self._requests, request.id, reason)
                    runs[result.session_id] = result
        return list(runs.values())

    async def resume(self, runs: list[Result]) -> list[Result]:
        """A run that this process cannot continue stays suspended, and holds up no other."""
        return await asyncio.gather(*map(self._resume, runs))

    async def _resume(self, run: Result) -> Result:
        try:
            return await self._runner.resume(run.session_id, None, decided_in=run.run_id)
        except LegateError as error:
            return replace(run, error_message=f"the decision is recorded, but {error}")
