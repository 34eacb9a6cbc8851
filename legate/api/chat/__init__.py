"""Agents as models, on `/v1/chat/completions`."""

from fastapi import Depends, FastAPI

from legate.api.chat.routes import router
from legate.api.service import Service


def install(app: FastAPI, service: Service) -> None:
    app.include_router(router, dependencies=[Depends(service.guard)])
