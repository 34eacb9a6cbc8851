"""The events of streams that note a fact, and need no aggregate."""

from legate.domain.events import DomainEvent
from legate.domain.limits import Spend
from legate.domain.values import Count


class ActorRegistered(DomainEvent):
    """Names the actor whose opaque id, in events' headers, is this stream's id."""

    topic = "actor.registered"
    name: str


class KeyCreated(DomainEvent):
    """A key in hex: the store's Ed25519 key, or that of the names of `request` streams. Being
    sealed, it is as safe as the master key."""

    topic = "key.created"
    name: str
    private_key: str


class SpendAdded(DomainEvent):
    """A model call's expected use of an agent's day, or afterwards the correction to that."""

    topic = "spend.added"
    name: str
    spend: Spend


class RequestAccepted(DomainEvent):
    """The run that an idempotency key, whose digest is `name`, stands for."""

    topic = "request.accepted"
    name: str
    stream: str
    run_id: str


class ChatReplied(DomainEvent):
    """A chat whose messages have the digest `name` came of a session's events up to `seq`."""

    topic = "request.replied"
    name: str
    stream: str
    seq: Count


class ExportMade(DomainEvent):
    """Apart from its session's `stream`, so that it is still known after an erasure."""

    topic = "export.made"
    name: str
    stream: str
    events: Count
    format: str


class ToolInstalled(DomainEvent):
    """A running server is about to load code with this digest."""

    topic = "tool.installed"
    name: str
    tool: str
    sha256: str


class SkillsRefreshed(DomainEvent):
    """The digest of each skill that the project `name` now has."""

    topic = "skill.refreshed"
    name: str
    versions: dict[str, str] = {}


class KnowledgeIndexed(DomainEvent):
    """So many `files` of the resource `name` have changed in the index."""

    topic = "knowledge.indexed"
    name: str
    revision: Count
    files: Count
