"""Which events the audit log lists, and what it says of each."""

from legate.domain import api_tokens, credentials, schedules, subscriptions
from legate.domain.agent.aggregate import AgentDefined, AgentEvent
from legate.domain.change_plan import events as p
from legate.domain.change_plan.actions import ActionRemoved, ActionSaved
from legate.domain.change_plan.invariants import InvariantAdded, InvariantRemoved
from legate.domain.change_plan.resources import (
    ResourceAdded,
    ResourceRemoved,
    TypeAdded,
    TypeRemoved,
)
from legate.domain.events import DomainEvent, PlanErased, PrincipalErased, SessionErased, UserErased
from legate.domain.session import events as e
from legate.domain.session.shared_state import ScopeChanged
from legate.domain.store_history import LossAccepted, LossNoticed, StoreRewound
from legate.domain.system_events import (
    ExportMade,
    KeyCreated,
    KnowledgeIndexed,
    SkillsRefreshed,
    ToolInstalled,
)
from legate.domain.values import to_json

_CHARS = 200


def audit_detail(event: DomainEvent) -> str | None:
    """Return what the audit log says of an event, or None if it leaves the event out."""
    match event:
        case e.ToolRequested(effect="write" | "idempotent"):
            return f"{event.tool} ({event.effect})"
        case e.PendingOpened():
            return f"{event.id}: {event.kind} of {event.tool}"
        case e.RunStalled():
            return f"{event.id}: {event.why[:_CHARS]}"
        case e.RunHeld() | e.ToolCancelled():
            return event.id
        case e.PendingEndorsed():
            return f"{event.id}: approved{_approved(event)}, and waits for others"
        case e.PendingDecided(arguments=dict()):
            return f"{event.id}: {event.decision}{_approved(event)}"
        case e.PendingDecided() | e.RunReleased():
            return f"{event.id}: {event.decision}" + (f", {event.reason}" if event.reason else "")
        case e.StepEvent():  # Most events are, so they come first.
            return None
        case AgentDefined(restored_from=int(source)):
            return f"version {event.version}, restored from {source}"
        case AgentDefined():
            return f"version {event.version}" + (f", from {event.owner}" if event.owner else "")
        case e.SessionStarted() | e.SessionAssigned():
            return f"for user {event.user_id}" if event.user_id else ""
        case e.SessionForked():
            return f"from {event.source} at event {event.at}"
        case e.SessionImported():
            return f"from {event.source}, signed by {event.signer}"
        case ScopeChanged(clashes=[_, *_]):
            return f"overwrites an unseen change of {', '.join(event.clashes)}"
        case e.StateChanged() | ScopeChanged():
            return ", ".join(change.key for change in event.changes)
        case e.RunStarted():
            return f"{event.agent}, version {event.agent_version}"
        case e.RunFinished():
            return event.status + (" (best effort)" if event.best_effort else "")
        case credentials.CredentialStored():
            return f"{event.name} ({event.type})"
        case credentials.SchemeCreated():
            return f"{event.scheme.name} ({event.scheme.type})"
        case credentials.CredentialDeleted() | credentials.SchemeDeleted():
            return event.name
        case credentials.MappingCreated() | credentials.MappingDeleted():
            return f"{event.mapping.credential} for {event.mapping.pattern}"
        case api_tokens.PrincipalCreated():
            return event.role
        case subscriptions.SubscriptionAdded():
            return f"{', '.join(event.events)} to {event.url.partition('?')[0]}"
        case schedules.ScheduleAdded():
            return f"{event.agent} at {event.cron}, {event.timezone}"
        case schedules.ScheduleSkipped():
            return event.reason
        case schedules.ScheduleRemoved():
            return ""
        case StoreRewound():
            return f"to event {event.position}" + (", restored" if event.restored else "")
        case LossNoticed():
            return event.text
        case LossAccepted():
            return event.reason[:_CHARS]
        case ToolInstalled():
            return f"{event.tool}, SHA-256 {event.sha256}"
        case ExportMade():
            return event.format
        case e.RunRefused():
            return event.error
        case credentials.MasterKeyRotated() | api_tokens.PrincipalRevoked():
            return ""
        case AgentEvent() | KeyCreated() | SessionErased() | UserErased() | PrincipalErased():
            return ""
        case e.RunResumed() | e.CancelRequested() | subscriptions.SubscriptionRemoved():
            return ""
        case ResourceAdded(resource=resource):
            return f"{resource.type} at {resource.location}"
        case KnowledgeIndexed():
            return f"revision {event.revision}, {event.files} files"
        case SkillsRefreshed():
            return ", ".join(event.versions)[:_CHARS]
        case TypeAdded():
            return ", ".join(event.parents)
        case InvariantAdded() | InvariantRemoved() | p.InvariantViolated():
            return event.invariant.text[:_CHARS]
        case ActionSaved() | p.PlanCreated():
            return event.order.goal[:_CHARS]
        case p.Corrected():
            return f"decision {event.decisions[0].number}"
        case p.ApplyBegun():
            return f"diff {event.digest}" + "".join(f", ticked {n}" for n in event.ticked)
        case p.ApplyRefused() | p.RollbackRefused():
            return event.error[:_CHARS]
        case p.Rejected():
            return event.reason[:_CHARS]
        case p.BudgetSet():
            return to_json(event.budget.model_dump(exclude_none=True))
        case p.StopRequested() | p.Applied() | p.RollbackBegun() | p.RolledBack() | PlanErased():
            return ""
        case ResourceRemoved() | TypeRemoved() | ActionRemoved():
            return ""
    return None


def _approved(event: e.PendingEndorsed | e.PendingDecided) -> str:
    reason = f", {event.reason}" if event.reason else ""
    if event.arguments is None:
        return reason
    before, after = (to_json(each)[:_CHARS] for each in (event.replaces, event.arguments))
    return f" with {after} instead of {before}{reason}"
