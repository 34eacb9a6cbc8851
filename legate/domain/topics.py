"""Import every module that declares events, so that `events.TOPICS` is complete."""

import legate.domain.agent.aggregate
import legate.domain.api_tokens
import legate.domain.change_plan.events
import legate.domain.credentials
import legate.domain.schedules
import legate.domain.session.events
import legate.domain.session.shared_state
import legate.domain.store_history
import legate.domain.subscriptions
import legate.domain.system_events  # noqa: F401
