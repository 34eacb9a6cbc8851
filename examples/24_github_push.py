"""Review each push to a GitHub repository. GitHub is played by a client on this machine."""

import asyncio
import hmac
import json
import os
import secrets
import socket
import uuid

import httpx
import uvicorn
from _common import model

from legate import Agent, Legate
from legate.api import create_webhook_app

KEY = os.environ["GITHUB_WEBHOOK_SECRET"] = secrets.token_hex()
PUSH = {
    "ref": "refs/heads/main",
    "repository": {"full_name": "lamps/shop"},
    "commits": [{"message": "Round prices to cents"}, {"message": "Drop the table of orders"}],
}


def describe(body, request):
    """GitHub also sends a `ping` when a webhook is made. None starts no run."""
    if request.headers["X-GitHub-Event"] != "push":
        return None
    return f"Pushed to {body['ref']}: " + "; ".join(each["message"] for each in body["commits"])


app = Legate()
reviewer = Agent(
    "reviewer",
    instruction="Say in one sentence which of the commits needs a second look.",
    model=model("Dropping the table of orders needs a second look."),
    webhook={
        "secret": "ENV:GITHUB_WEBHOOK_SECRET",
        "transformer": describe,
        # One session a repository, so the agent remembers its earlier pushes.
        "session_extractor": "github-{{ body.repository.full_name }}",
    },
    app=app,
)


async def be_github(url: str):
    body, delivery = json.dumps(PUSH).encode(), str(uuid.uuid4())

    async def send(event: str, key: str, delivery: str) -> httpx.Response:
        headers = {
            "X-GitHub-Event": event,
            "X-GitHub-Delivery": delivery,
            "X-Hub-Signature-256": "sha256=" + hmac.digest(key.encode(), body, "sha256").hex(),
        }
        async with httpx.AsyncClient(trust_env=False) as client:
            return await client.post(url, content=body, headers=headers)

    print("ping:", (await send("ping", KEY, str(uuid.uuid4()))).status_code)
    print("wrong key:", (await send("push", "another key", str(uuid.uuid4()))).status_code)
    first, again = [await send("push", KEY, delivery) for _ in range(2)]
    print("push:", first.status_code, first.json()["session_id"])
    print("redelivered, same run:", again.json() == first.json())


async def main():
    server = uvicorn.Server(uvicorn.Config(create_webhook_app(app), log_level="warning"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        serving = asyncio.create_task(server.serve([listener]))
        port = listener.getsockname()[1]
        await be_github(f"http://127.0.0.1:{port}/webhooks/agents/reviewer/trigger")
        server.should_exit = True  # It lets the run finish first.
        await serving


asyncio.run(main())
for message in app.sessions.messages("github-lamps/shop")[-2:]:
    print(f"  {message.role}: {message.text}")
print("deliveries:", [each.outcome for each in reversed(app.webhooks.log(limit=4))])
