"""What the whole interface and the webhooks' own have in common."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from fastapi import FastAPI

from legate.api import problems
from legate.api.bodies import GuardBodies
from legate.api.hardening import harden
from legate.api.paths import KeepEncodedSlashes
from legate.api.service import Service, Starting


def framed(service: Service, kind: type[FastAPI] = FastAPI, **options: Any) -> FastAPI:
    """An app with no routes yet. Middleware that is added later is further out."""

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        await service.stop()

    app = kind(
        lifespan=lifespan, redirect_slashes=False, exception_handlers=problems.HANDLERS, **options
    )
    app.state.legate, app.state.service = service.legate, service
    app.add_middleware(GuardBodies, check_token=service.guard.check)
    app.add_middleware(KeepEncodedSlashes)
    app.add_middleware(Starting, service=service)
    harden(app, service)
    return app
