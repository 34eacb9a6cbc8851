"""Which events the audit log lists, and what it says of each."""

from legate.domain import auth, principals, subscriptions
from legate.domain import events as e
from legate.domain.agents import AgentDefined, AgentEvent
from legate.domain.bookkeeping import ExportMade, KeyCreated, ToolInstalled
from legate.domain.scopes import ScopeChanged


def audit_detail(event: e.DomainEvent) -> str | None:
    """None for an event that is left out."""
    match event:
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
        case e.ToolRequested(effect="write" | "idempotent"):
            return f"{event.tool} ({event.effect})"
        case e.PendingOpened():
            return f"{event.id}: {event.kind} of {event.tool}"
        case e.PendingDecided():
            return f"{event.id}: {event.decision}" + (f", {event.reason}" if event.reason else "")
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
    return None
