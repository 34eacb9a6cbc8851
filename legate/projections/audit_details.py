"""Which events the audit log lists, and what it says of each."""

from legate.domain import auth, principals, subscriptions
from legate.domain import events as e
from legate.domain import plan_events as p
from legate.domain.actions import ActionRemoved, ActionSaved
from legate.domain.agents import AgentDefined, AgentEvent
from legate.domain.bookkeeping import (
    ExportMade,
    KeyCreated,
    KnowledgeIndexed,
    SkillsRefreshed,
    ToolInstalled,
)
from legate.domain.invariants import InvariantAdded, InvariantRemoved
from legate.domain.resources import ResourceAdded, ResourceRemoved, TypeAdded, TypeRemoved
from legate.domain.scopes import ScopeChanged
from legate.domain.values import to_json

_CHARS = 200


def audit_detail(event: e.DomainEvent) -> str | None:
    """None for an event that is left out."""
    match event:
        case e.ToolRequested(effect="write" | "idempotent"):
            return f"{event.tool} ({event.effect})"
        case e.PendingOpened():
            return f"{event.id}: {event.kind} of {event.tool}"
        case e.PendingDecided():
            return f"{event.id}: {event.decision}" + (f", {event.reason}" if event.reason else "")
        case e.StepEvent():  # Most events are, so they come first.
            return None
        case AgentDefined(restored_from=int(source)):
            return f"version {event.version}, restored from {source}"
        case AgentDefined():
            return f"version {event.version}" + (f", from {event.owner}" if event.owner else "")
        case e.SessionStarted():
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
        case auth.CredentialStored():
            return f"{event.name} ({event.type})"
        case auth.SchemeCreated():
            return f"{event.scheme.name} ({event.scheme.type})"
        case auth.CredentialDeleted() | auth.SchemeDeleted():
            return event.name
        case auth.MappingCreated() | auth.MappingDeleted():
            return f"{event.mapping.credential} for {event.mapping.pattern}"
        case principals.PrincipalCreated():
            return event.role
        case subscriptions.SubscriptionAdded():
            return f"{', '.join(event.events)} to {event.url.partition('?')[0]}"
        case subscriptions.SubscriptionRemoved():
            return ""
        case ToolInstalled():
            return f"{event.tool}, SHA-256 {event.sha256}"
        case ExportMade():
            return event.format
        case e.RunRefused():
            return event.error
        case auth.MasterKeyRotated() | principals.PrincipalRevoked():
            return ""
        case AgentEvent() | KeyCreated() | e.SessionErased() | e.UserErased():
            return ""
        case e.RunResumed() | e.CancelRequested():
            return ""
    return _of_plans(event)


def _of_plans(event: e.DomainEvent) -> str | None:
    match event:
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
        case p.Applied() | p.RollbackBegun() | p.RolledBack() | e.PlanErased():
            return ""
        case ResourceRemoved() | TypeRemoved() | ActionRemoved():
            return ""
    return None
