"""Credentials, schemes and URL mappings, and the end of a consent."""

from fastapi import APIRouter

router = APIRouter(prefix="/auth", tags=["auth"])
callback = APIRouter(tags=["auth"])
