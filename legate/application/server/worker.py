"""A worker process: it runs sessions and delivers subscribed events, and has no clients."""

import asyncio
from collections.abc import Callable

from legate import signals
from legate.application.server.service import Service


async def work(service: Service, announce: Callable[[], None]) -> None:
    """Work until SIGINT or SIGTERM, and then until the runs under way have ended."""
    with signals.handling_stops():
        queue = service.dispatcher.backend
        for each in signals.STOPS:
            asyncio.get_running_loop().add_signal_handler(each, signals.note_stop)
        queue.sweep()
        service.start(loop_lasts=False)
        announce()
        while not (signals.is_stopping() or queue.failure):
            await asyncio.sleep(0.1)
        await service.close()
        if queue.failure:
            raise queue.failure
