"""Agents as models, on `/v1/chat/completions`."""

from fastapi import APIRouter, FastAPI

from legate.api.service import Service


def install(app: FastAPI, v1: APIRouter, service: Service) -> None:
    pass
