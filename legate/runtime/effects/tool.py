"""A tool call as an effect: what is recorded before it runs, while it waits, and when it ends."""

import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from legate import signals
from legate.domain.agent.definition import ASK_REMOTE_AGENT
from legate.domain.errors import ToolArgumentError
from legate.domain.messages import NOT_FROM_USER, ToolCall
from legate.domain.session.deferred import DeferredCall
from legate.domain.session.events import (
    LETS_RUN,
    Path,
    PendingDecided,
    PendingKind,
    PendingOpened,
    SessionForked,
    StepEvent,
    ToolDeferred,
    ToolFinished,
    ToolJoined,
    ToolRequested,
    ToolStarted,
)
from legate.domain.session.run import Step, request_of
from legate.runtime.context.truncation import shorten
from legate.runtime.edit_notices import EDITED_IN_TASK, edit_notice
from legate.runtime.effects import approvals, dependencies, linked_sessions, tool_rules
from legate.runtime.effects.requests import has_expired, new_request, new_sleep, woken
from legate.runtime.effects.tool_stops import CRASHED, asked_of_user, end_call, open_questions
from legate.runtime.environment import LiveEnvironment
from legate.runtime.journal import At, Journal, Parked, Stopped, at_of
from legate.runtime.links import Task
from legate.runtime.nested_runs import Meter
from legate.runtime.turn import Turn
from legate.runtime.turn_files import files_for_code
from legate.tools.builtin import ask_user, sleep
from legate.tools.context import ToolContext, access_of, connections_of, lost_requests_of
from legate.tools.invoke import (
    MAY_HAVE_HAPPENED,
    OutcomeUnknown,
    Unfinished,
    approval_needed,
    argument_fault,
    run_tool,
)

C = TypeVar("C", ToolCall, ToolRequested)

_LINKED = ("delegation", "job")
_STOPPED_FOR_CONSENT = (
    "the tool had begun when it needed consent, and would start again from the top; "
    "with @tool(credentials=[…]) it asks before it begins"
)
_FAILED_IN_SHUTDOWN = "the signal that stopped the run may have cut this call short"
_OVERWROTE = (
    f"{NOT_FROM_USER} This call worked on the state as it was when the call was asked for, and "
    "has overwritten later changes to: {}. Say so in your report."
)
_MAY_REPEAT = "the store went back to an earlier point, and this call may have been made since"


def outcome_of(turn: Turn, at: At, call: ToolCall, **fields: Any) -> ToolFinished:
    """A call's outcome, with the shorter text that the model gets if it is long."""
    outcome = ToolFinished(**at, tool=call.name, call_id=call.id, **fields)
    shown = shorten(outcome.text, turn.definition.max_result_chars)
    return outcome.model_copy(update={"shown": shown}) if shown else outcome


def given_in_fork(journal: Journal, address: Path) -> dict[str, Any] | None:
    fork = journal.session.copied
    if isinstance(fork, SessionForked) and journal.run.inherited and fork.result_for == address:
        return {"result": fork.result, "given_by": "person"}
    return None


@dataclass
class ToolEffect:
    """One tool call, as an effect of the journal.

    `given` is an outcome that is known without running the tool. `task` is the work for a linked
    session, if the call delegates.
    """

    turn: Turn
    request: ToolRequested
    call: ToolCall
    given: dict[str, Any] | None
    task: Task | None
    beside: Sequence[ToolCall] = ()
    """The calls before it in the same reply."""
    screen_edit: Callable[[ToolCall, int], Awaitable[dict[str, Any] | None]] | None = None
    """Runs the `before_tool` callbacks on an edited call, on the branch with that number."""
    _used: Sequence[str] = ()

    def __post_init__(self) -> None:
        self.journal, self.session = self.turn.journal, self.turn.journal.session
        self.changes_world = self.request.effect in ("write", "idempotent")
        spec = self.turn.tools.get(self.call.name)
        self._kind = spec.kind if spec and isinstance(self.call.arguments, dict) else "plain"

    @property
    def effects(self) -> LiveEnvironment:
        return self.turn.effects

    @property
    def _edit(self) -> dict[str, Any] | None:
        return self.journal.run.edit_at(self.request.address)

    def _as_edited(self, call: C) -> C:
        edit = self._edit
        return call if edit is None else call.model_copy(update={"arguments": edit})

    @property
    def must_finish(self) -> bool:
        """True for a write, unless it is in a plan's sandbox or passes a cancel on itself."""
        if self.request.tool == ASK_REMOTE_AGENT:
            return False
        return self.request.effect == "write" or (self.changes_world and not self.session.host)

    async def admit(self, step: Step) -> Sequence[StepEvent]:
        may_join = not step and not self.given and self.session.deferred
        if may_join and (twin := tool_rules.deferred_twin(self.turn, self.request)):
            return [self.request, self._join(twin)]
        events = await self._admit(step)
        if self._may_repeat([*step, *events]):
            before = [event for event in events if not isinstance(event, ToolStarted)]
            return [*before, self._ask("unknown_outcome", _MAY_REPEAT)]
        if not self.task and isinstance([*step, *events][-1], ToolRequested | ToolStarted):
            await dependencies.require(self.turn, self.request.address)
        return events

    def _join(self, twin: DeferredCall) -> ToolJoined:
        follows, until = self.journal.run.started.follows, None
        if twin.is_sleep and not (follows and follows.id == twin.id):
            with suppress(ToolArgumentError):  # Its time has passed, so it is not cut short.
                until = new_sleep(self.session, self.request).expires_at
        return ToolJoined(**at_of(self.request), id=twin.id, until=until)

    def _may_repeat(self, step: Step) -> bool:
        """True if a write is about to run that may have run before the store was restored.

        A delegated task is exempt, as its own session checks each of its writes.
        """
        if self.task or not (
            self.changes_world and tool_rules.is_in_doubt(self.turn, self.request)
        ):
            return False
        runs = isinstance(step[-1], ToolRequested | ToolStarted)
        return runs and self.request.address not in self.journal.run.retried

    async def _admit(self, step: Step) -> Sequence[StepEvent]:
        run = self.journal.run
        if fields := given_in_fork(self.journal, self.request.address) or self.given:
            return [self._finish(**fields)] if step else [self.request, self._finish(**fields)]
        match step[-1] if step else None:
            case None:
                if not (obstacles := await self._screen()) and self._kind in _LINKED:
                    return [self.request, self._start()]
                return [self.request, *obstacles]
            case PendingOpened() as pending if has_expired(pending):
                expired = pending.elapsed()
                return [expired, self._carry_out(expired)]
            case PendingOpened() | ToolStarted(session=str()):  # That session knows what has run.
                return []
            case PendingDecided() as decided:
                return [await self._check_approval(step, decided) or self._carry_out(decided)]
        if len(step) == 1 and run.is_inherited(self.request.address):
            # The copy may end between a request and the refusal or the wait that came with it.
            return await self._screen(copied=True) or [self._start()]
        if outcome := self._from_source():
            return [outcome]
        if self.request.effect == "write":
            return [self._ask("unknown_outcome", CRASHED)]
        return [self._restart()]

    def _context(self) -> ToolContext:
        first, input, state, attachments, history = self.turn.origin(self.request)
        files = files_for_code(self.turn, attachments, history)
        at, deps = at_of(self.request), dependencies.opened(self.turn)
        return self.effects.context(
            at, input, *files, state, at_of(first), self.changes_world, deps
        )

    async def act(self) -> ToolFinished | PendingOpened:
        began = time.perf_counter()
        if self.task:
            fields = await linked_sessions.delegate(self.turn, self.request, self.task)
        elif self._kind == "job":
            call, state = self._as_edited(self.request), self.turn.origin(self.request).state
            fields = await linked_sessions.start_job(self.turn, call, state)
        elif self._kind == "job_status":
            fields = await linked_sessions.job_status(self.turn, self.request)
        else:
            context = self._context()
            self._used = access_of(context).used
            tools = self.effects.bound.tools
            if self.request.effect is None:  # What the model was not offered has not been screened.
                tools = {name: tools[name] for name in self.turn.tools if name in tools}
            meter = Meter(self.turn, self.request.address)
            try:
                with meter.counting():
                    fields = await run_tool(
                        tools, self._as_edited(self.call), context, self.effects.mask
                    )
            except Unfinished as unfinished:
                return self._ask_consent(unfinished)
            except OutcomeUnknown as unknown:
                asked = self._ask("unknown_outcome", unknown.why)
                if unknown.late:
                    self.effects.settle(asked.id, unknown.late)
                return asked
            fields["keyed"] = tool_rules.is_keyed(self.turn, self.request)
            failed = fields["status"] == "error"
            if failed and self.request.effect == "write" and self._is_signalled:
                return self._ask("unknown_outcome", f"{_FAILED_IN_SHUTDOWN}: {fields['error']}")
            if stop := meter.stop():
                fields |= {"error": stop.detail, "stopped": stop.reason, "depth": stop.depth}
            if self.changes_world and lost_requests_of(context):
                fields["unreported"] = (self.request.tool,)
            if keys := self.journal.run.overwritten(
                self.request.address, fields.get("changes", ())
            ):
                fields["notice"] = _OVERWROTE.format(", ".join(keys))
            if used := connections_of(context):
                fields |= {"connection": used[-1], "notice": self._restart_notice(used[-1])}
        return self._finish(**fields, duration_ms=round((time.perf_counter() - began) * 1000))

    def _restart_notice(self, connection: str) -> str:
        """What to tell the model if the session's earlier calls went to another connection."""
        earlier = self.session.connections.get(server := self.request.server or "")
        if not earlier or connection in earlier:
            return ""
        return (
            f"{NOT_FROM_USER} The MCP server {server!r} was reconnected before this "
            "call, so anything that it held only in memory from earlier calls is gone."
        )

    @property
    def _is_signalled(self) -> bool:
        """True if Ctrl-C may have been pressed, which also kills a tool's child processes."""
        stop = self.journal.stopping()
        by_caller = stop and stop.reason == "cancelled" and not self.journal.run.cancel_requested
        return bool(by_caller) or signals.is_stopping()

    def stopped(self, step: Step, stop: Stopped, unrun: bool) -> Sequence[StepEvent]:
        match step:
            case [*_, PendingDecided() as decided] if decided.decision not in (*LETS_RUN, "woken"):
                return [self._carry_out(decided)]
        fields, deferred_as, opened = end_call(self.session, self.request, step, stop, unrun)
        if stop.reason == "budget" and stop.detail:
            fields["error"] += f": {stop.detail}"
        if stop.reason == "superseded":
            task = self.session.tasks.get(self.request.address)
            fields["questions"] = tuple(open_questions(step, task))
            fields["error"] += asked_of_user(fields["questions"])
        events: list[StepEvent] = [opened] if opened else [] if step else [self.request]
        if deferred_as:
            events.append(self._defer(deferred_as))
        return [*events, self._finish(**fields, stopped=stop.reason, depth=stop.depth)]

    def _defer(self, id: str) -> ToolDeferred:
        turn, at, asked = self.turn, at_of(self.request), self.turn.agent_input
        linked = self.journal.run.under_way.get(self.request.address)
        spent = linked() if linked else None
        deferred = partial(
            ToolDeferred,
            **at,
            id=id,
            spent=spent,
            rewrite=turn.rewrite(turn.branch),
            later_steps=turn.later_steps,
        )
        if not turn.member:
            return deferred()
        earlier, files = dict(asked.earlier), asked.attachments
        return deferred(input=asked.request, attachments=files, earlier=earlier, above=turn.above)

    async def _screen(self, copied: bool = False) -> Sequence[StepEvent]:
        """Check a new call against safety and approval rules. Returns no events if it may run."""
        name, arguments = self.request.tool, self.request.arguments
        if self.request.effect is None or isinstance(arguments, str):
            return []  # Nothing can run, and acting says why.
        if refusal := tool_rules.refusal(self.turn, self.request):
            return [self._refuse(refusal)]
        if outcome := self._from_source():
            return [outcome]
        # With other idempotency keys and linked sessions, none of these is safe to repeat.
        if copied and (self.changes_world or self.task):
            return [
                self._ask("unknown_outcome", "the session was copied while this call was running")
            ]
        if self.task:
            return []
        if self.turn.chain.job and not self.session.copied:
            self.effects.tool(name)  # Parks if this process lacks it.
            return []
        why = (
            await tool_rules.why_write_waits(self.turn, self.request, self.beside)
            if self.changes_world
            else None
        )
        if why and not self.effects.has_tool(name):
            return [self._ask("approval", why)]
        tool = self.effects.tool(name)
        if tool.approvers and not (why or tool.approval):
            why = f"{name} needs approval"
        if not (why or tool.approval or tool in (ask_user, sleep) or self._kind != "plain"):
            return []
        await self.journal.commit()  # A predicate is users' code, and may bring the process down.
        if fault := argument_fault(tool, arguments, self.effects.mask):
            return [self._refuse(fault, error_class="ToolArgumentError")]
        if tool is ask_user:
            return [self._ask("question", "the agent has a question")]
        if tool is sleep:
            return self._sleep()
        rule = await self.approval_rule()
        meter = Meter(self.turn, self.request.address)
        with meter.counting():
            why = why or await self.journal.unless_stopped(self.request.address, rule)
        if stop := meter.stop():  # An agent that was to judge for the rule may not have been heard.
            raise stop
        if (why or tool.approval) and self.changes_world:
            reasons = filter(None, [why, tool_rules.why_suspect(self.turn, self.request)])
            why = "; ".join(dict.fromkeys(reasons))
        if not why:
            return []
        return [self._ask("approval", why, tool.approval_timeout).model_copy(update=meter.used())]

    async def approval_rule(self) -> Callable[[], Awaitable[str | None]]:
        """The tool's own rule for this call, with its dependencies open."""
        await dependencies.require(self.turn, self.request.address)
        tool, arguments = self.effects.tool(self.request.tool), self.request.arguments
        assert isinstance(arguments, dict)
        return partial(approval_needed, tool, arguments, self.effects.mask, self._context())

    async def _check_approval(self, step: Step, decided: PendingDecided) -> StepEvent | None:
        """What keeps an approved call from running: a new request, or a callback's outcome."""
        if self.task or decided.decision not in ("approved", "retried"):
            return None
        asked, call = request_of(step), self._as_edited(self.request)
        assert asked
        is_edit = asked.kind == "approval" and self._edit is not None
        if is_edit and (fault := approvals.edit_fault(self.turn, call)):
            again = self._ask_again(asked, f"the edited call was not made: {fault}")
            unedited = {"arguments": self.request.arguments, "original_arguments": None}
            return again.model_copy(update=unedited)
        if (given := approvals.too_few(self.turn, asked, decided)) is not None:
            again = self._ask_again(asked, asked.why)
            return again.model_copy(update={"approved_by": given})
        if is_edit and self.screen_edit:
            fields = await self.screen_edit(self._as_edited(self.call), len(step))
            return self._finish(**fields) if fields else None
        return None

    def _ask_again(self, asked: PendingOpened, why: str) -> PendingOpened:
        return self._ask(asked.kind, why, self.effects.tool(asked.tool).approval_timeout)

    def _carry_out(self, decided: PendingDecided) -> StepEvent:
        step = self.journal.run.steps[decided.address]
        asked = request_of(step)
        assert asked
        match decided.decision:
            case "granted" if asked.begun and self.request.effect == "write":
                return self._ask("unknown_outcome", _STOPPED_FOR_CONSENT)
            case "approved" | "retried" | "granted":
                return self._restart()
            case "resolved" | "settled":
                given_by = "person" if decided.decision == "resolved" else None
                if decided.error is not None:
                    return self._finish(status="error", error=decided.error, given_by=given_by)
                given = {"result": decided.result, "attachments": decided.attachments}
                return self._finish(**given, changes=decided.edits, given_by=given_by)
            case "woken":
                return self._finish(**woken(step, asked))
            case "expired":
                return self._refuse("no one approved this call in time")
        reason = f": {decided.reason}" if decided.reason else ""
        if asked.begun or asked.kind == "unknown_outcome":
            what = "the consent that this call came to need" if asked.begun else "a retry"
            error = f"a person denied {what}{reason}; {MAY_HAVE_HAPPENED}"
            return self._finish(status="unknown", error=error)
        return self._refuse(f"a person denied this call{reason}")

    def _restart(self) -> ToolStarted:
        """Start a call that was let through earlier. It waits if today's rules or code bar it."""
        if not self.task and (
            why := tool_rules.why_barred(self.turn, self._as_edited(self.request))
        ):
            raise Parked(why, barred=True)
        return self._start()

    def _start(self) -> ToolStarted:
        linked = self._kind in _LINKED
        session = linked_sessions.session_id(self.turn, self.request) if linked else None
        return ToolStarted(**at_of(self.request), session=session)

    def _from_source(self) -> ToolFinished | None:
        outcome = self.effects.from_source(self.request)
        if not outcome:
            return None
        fields = outcome.model_dump(include={"status", "result", "error", "error_class", "changes"})
        fields["arguments"] = outcome.arguments
        return self._finish(**fields, attachments=outcome.attachments, given_by="source")

    def _ask(self, kind: PendingKind, why: str, timeout: float | None = None) -> PendingOpened:
        timeout = (timeout or self.turn.definition.approval_timeout) if kind == "approval" else None
        asked = new_request(self.session, self.request, kind, why, timeout)
        return approvals.completed(self.turn, self.request, asked)

    def _sleep(self) -> Sequence[StepEvent]:
        try:
            return [new_sleep(self.session, self.request)]
        except ToolArgumentError as error:
            return [self._refuse(str(error), error_class="ToolArgumentError")]

    def _ask_consent(self, unfinished: Unfinished) -> PendingOpened:
        name, url = unfinished.consent.credential, unfinished.consent.url
        asked = self._ask("consent", f"the credential {name!r} needs the user's consent")
        return asked.model_copy(update={"credential": name, "url": url, "begun": unfinished.begun})

    def _refuse(self, error: str, **fields: Any) -> ToolFinished:
        return self._finish(status="refused", error=error, **fields)

    def _finish(self, **fields: Any) -> ToolFinished:
        address, under_way = self.request.address, self.journal.run.under_way
        linked, task = under_way.get(address), self.session.tasks.pop(address, None)
        if isinstance(linked, Meter):  # It stays, as a nested run may outlast the call.
            fields |= linked.used()
            if linked.has_unreported_writes():
                fields["unreported"] = (self.request.tool,)
        elif fields.get("status") == "deferred":  # The call that joins it counts it all.
            under_way.pop(address, None)
        elif linked:
            fields["spent"] = spent = linked()
            under_way[address] = lambda: spent  # For other threads, until the outcome is staged.
            if task and task.run:
                fields |= linked_sessions.report_of(task, task.run)
        edit = fields.get("arguments") or self._edit
        if edit is not None and fields.get("status") not in ("refused", "deferred"):
            dropped = () if self.turn.blueprint().planner else self.turn.later_steps
            told = edit_notice(self.request, edit, dropped), fields.get("notice")
            fields |= {"arguments": edit, "notice": "\n".join(filter(None, told))}
        elif tools := fields.get("edited"):
            fields["notice"] = EDITED_IN_TASK.format(", ".join(tools))
        fields["credentials"] = tuple(dict.fromkeys(self._used))
        return outcome_of(self.turn, at_of(self.request), self.call, **fields)
