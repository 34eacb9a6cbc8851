"""The Schedule aggregate: an agent's run at each tick of a cron expression."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from legate.domain.errors import ConfigurationError, ConflictError, NotFoundError
from legate.domain.events import DomainEvent
from legate.domain.validation import unknown

STILL_GOING = "the previous run was still going"
RESTORED = "the store was restored, and this tick may have had its run"

_MAX_CRON_CHARS = 500


class ScheduleAdded(DomainEvent):
    """`next_at` is its first tick."""

    topic = "schedule.added"
    name: str
    app_name: str
    agent: str
    cron: str
    timezone: str
    input: str
    next_at: datetime


class ScheduleRemoved(DomainEvent):
    topic = "schedule.removed"


class ScheduleTicked(DomainEvent):
    """One run, in the session of that `stream`, for all ticks from `due_at` to before `next_at`."""

    topic = "schedule.ticked"
    due_at: datetime
    next_at: datetime
    stream: str


class ScheduleSkipped(DomainEvent):
    """The ticks from `due_at` to before `next_at` start no run."""

    topic = "schedule.skipped"
    due_at: datetime
    next_at: datetime
    reason: str


@dataclass
class Schedule:
    active: ScheduleAdded | None = None
    next_at: datetime | None = None
    ticked: ScheduleTicked | None = None
    """The latest tick that started a run."""
    skipped: ScheduleSkipped | None = None
    """The latest tick, if it was skipped."""

    def add(self, added: ScheduleAdded) -> list[DomainEvent]:
        """The name of a removed schedule may be used again."""
        if self.active:
            raise ConflictError(f"there is already a schedule {added.name!r}")
        return [added]

    def remove(self, name: str, others: Iterable[str]) -> list[DomainEvent]:
        """End the schedule. If there is none, the error suggests a name from `others`."""
        if not self.active:
            raise NotFoundError(unknown("schedule", name, others))
        return [ScheduleRemoved()]

    def tick(self, due_at: datetime, now: datetime, stream: str) -> list[DomainEvent]:
        """Take the tick at `due_at`, unless it has been taken."""
        if not (self.active and self.next_at == due_at <= now):
            return []
        next_at = next_tick(self.active.cron, self.active.timezone, now)
        return [ScheduleTicked(due_at=due_at, next_at=next_at, stream=stream)]

    def skip(self, now: datetime, reason: str) -> list[DomainEvent]:
        """Pass over the ticks that are due."""
        if not (self.active and self.next_at and self.next_at <= now):
            return []
        next_at = next_tick(self.active.cron, self.active.timezone, now)
        return [ScheduleSkipped(due_at=self.next_at, next_at=next_at, reason=reason)]

    def evolve(self, event: DomainEvent) -> None:
        match event:
            case ScheduleAdded():
                self.active, self.next_at = event, event.next_at
            case ScheduleTicked():
                self.next_at, self.ticked, self.skipped = event.next_at, event, None
            case ScheduleSkipped():
                self.next_at, self.skipped = event.next_at, event
            case ScheduleRemoved():
                self.active = self.next_at = self.ticked = self.skipped = None


def next_tick(cron: str, timezone: str, after: datetime) -> datetime:
    """The first tick after a time, in UTC. Raises ConfigurationError for a bad cron or zone."""
    from cronsim import CronSim, CronSimError

    try:
        zone = ZoneInfo(timezone)
    except (ValueError, KeyError, OSError):
        raise ConfigurationError(
            f"unknown time zone {timezone[:100]!r}; give a name such as UTC or Europe/Paris"
        ) from None
    if len(cron) > _MAX_CRON_CHARS or len(cron.split()) != 5:
        raise ConfigurationError(
            "a cron expression has five fields (minute, hour, day of month, month, day of week), "
            f"as in '0 9 * * mon-fri', and at most {_MAX_CRON_CHARS} characters"
        )
    try:
        ticks = (each.astimezone(UTC) for each in CronSim(cron, after.astimezone(zone)))
        # In an hour that repeats, the next time on the clock can be one that has passed.
        return next(each for each in ticks if each > after)
    except (CronSimError, ValueError, StopIteration) as error:
        cause = str(error).lower() or "it never comes"
        raise ConfigurationError(f"the cron expression {cron!r} is not valid: {cause}") from None
