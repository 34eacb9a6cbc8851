"""The shop's site: signing in, a chat for customers, and a desk where staff decide refunds."""

import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated, Any

import database
from database import password_hash, people, pool, sign_ins
from fastapi import Cookie, Depends, FastAPI, Form, HTTPException, Request, Response
from fastapi.responses import RedirectResponse
from fastapi.staticfiles import StaticFiles
from fastapi.templating import Jinja2Templates
from sqlalchemy import Row, delete, insert, select
from support import support

from legate import Legate, LegateError
from legate.api import agui_response, serving

HERE = Path(__file__).parent
PICTURES = ("image/png", "image/jpeg", "image/gif", "image/webp")

legate = Legate()
pages = Jinja2Templates(HERE / "templates")


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    await database.prepare()
    async with serving(support):  # Runs go on this loop, where the pool is.
        yield
    await pool.dispose()


site = FastAPI(lifespan=lifespan)
site.mount("/static", StaticFiles(directory=HERE / "static"))


async def visitor(sign_in: Annotated[str, Cookie()] = "") -> Row[Any] | None:
    async with pool.connect() as db:
        known = select(people).join(sign_ins, sign_ins.c.name == people.c.name)
        return (await db.execute(known.where(sign_ins.c.cookie == sign_in))).first()


Visitor = Annotated[Row[Any] | None, Depends(visitor)]


async def signed_in(person: Visitor) -> Row[Any]:
    if not person:
        raise HTTPException(401, "Please sign in.")
    return person


Person = Annotated[Row[Any], Depends(signed_in)]


async def staff_only(person: Person) -> Row[Any]:
    if not person.is_staff:
        raise HTTPException(403, "This is for staff.")
    return person


Staff = Annotated[Row[Any], Depends(staff_only)]


@site.get("/")
async def home(request: Request, person: Visitor) -> Response:
    if person and person.is_staff:
        return await desk(request, person)
    page = "chat.html" if person else "sign_in.html"
    return pages.TemplateResponse(request, page, {"person": person})


@site.post("/sign-in")
async def sign_in(
    request: Request, name: Annotated[str, Form()], password: Annotated[str, Form()]
) -> Response:
    async with pool.begin() as db:
        expected = await db.scalar(select(people.c.password_hash).where(people.c.name == name))
        if not secrets.compare_digest(expected or "", password_hash(name, password)):
            fault = {"fault": "That name or password is wrong."}
            return pages.TemplateResponse(request, "sign_in.html", fault, 401)
        cookie = secrets.token_urlsafe()
        await db.execute(insert(sign_ins).values((cookie, name)))
    response = RedirectResponse("/", 303)
    response.set_cookie("sign_in", cookie, httponly=True, samesite="strict")
    return response


@site.post("/sign-out")
async def sign_out(sign_in: Annotated[str, Cookie()] = "") -> Response:
    async with pool.begin() as db:
        await db.execute(delete(sign_ins).where(sign_ins.c.cookie == sign_in))
    return RedirectResponse("/", 303)


@site.post("/chat")
async def chat(request: Request, person: Person) -> Response:
    return await agui_response(request, support, user_id=person.name)


async def desk(request: Request, person: Row[Any], fault: str = "") -> Response:
    """The refunds that wait, each with its customer."""
    waiting = [
        (each, (await legate.sessions.get_async(each.session_id)).user_id)
        for each in await legate.pending.list_async(agent=support.name)
    ]
    values = {"person": person, "waiting": waiting, "fault": fault, "pictures": PICTURES}
    return pages.TemplateResponse(request, "desk.html", values, 409 if fault else 200)


@site.post("/refunds/{id}")
async def decide(
    request: Request,
    id: str,
    person: Staff,
    order: Annotated[str, Form()],
    amount: Annotated[int, Form()] = 0,
    deny: Annotated[bool, Form()] = False,
) -> Response:
    try:
        if deny:
            result = await legate.pending.deny_async(id, actor=person.name)
        else:
            arguments = {"order": order, "amount": amount}
            result = await legate.pending.approve_async(id, arguments=arguments, actor=person.name)
    except LegateError as error:  # The amount does not fit, or someone has decided already.
        return await desk(request, person, str(error))
    if result.error_message:
        return await desk(request, person, result.error_message)
    return RedirectResponse("/", 303)


@site.get("/photos/{session_id}/{digest}")
async def photo(session_id: str, digest: str, _: Staff) -> Response:
    file = await legate.sessions.attachment_async(session_id, digest)
    if file.media_type not in PICTURES:  # An SVG could run a script.
        raise HTTPException(404, "That file is no photo.")
    return Response(file.data, media_type=file.media_type)
