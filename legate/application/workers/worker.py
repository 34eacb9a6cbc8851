"""A process that only works: it runs sessions, and delivers subscribed events."""

import asyncio
import logging
import signal
from collections.abc import Callable

from legate.application.app import Legate, core_of, runner_of
from legate.application.chores import repeat
from legate.application.publishing import Publisher
from legate.application.workers.dispatching import SharedDispatcher

_logger = logging.getLogger("legate")


async def work(app: Legate, announce: Callable[[], None]) -> None:
    """Until SIGINT or SIGTERM, and then until the runs under way have ended."""
    core, stopping = core_of(app), asyncio.Event()
    dispatcher, publisher = (
        SharedDispatcher(runner_of(app), works=True, serves=False),
        Publisher(core),
    )
    for each in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(each, stopping.set)
    dispatcher.sweep()
    publishing = asyncio.create_task(repeat("subscriptions cannot be read", publisher.poll))
    announce()
    while not (stopping.is_set() or dispatcher.failure):
        await asyncio.sleep(0.1)
    publishing.cancel()
    publisher.stop()
    if left := await dispatcher.drain(core.settings.drain_seconds):
        _logger.warning("%d runs have not finished; another worker resumes them", left)
    if dispatcher.failure:
        raise dispatcher.failure
