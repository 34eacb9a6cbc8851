"""Offer an agent at /mcp, talk to it with the official client, and read the session's history."""

import asyncio
import json
import secrets
import socket

import httpx2
import uvicorn
from _common import model
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from legate import Agent, Legate
from legate.api import McpOffer, create_app
from legate.testing import call

tutor = Agent(
    "tutor",
    description="Answers questions of arithmetic.",
    tools=["calculator"],
    model=model(
        call("calculator", operand1=12, operand2=7, operation="multiply"),
        "That makes 84.",
        "You asked for 12 times 7.",
    ),
)
token = secrets.token_urlsafe()
api = create_app(Legate(api_token=token), mcp=McpOffer(agents=[tutor]))


async def be_the_client(url: str):
    headers = {"Authorization": f"Bearer {token}"}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=600, trust_env=False) as http,
        Client(streamable_http_client(url, http_client=http)) as client,
    ):
        print("tools:", [each.name for each in (await client.list_tools()).tools])
        session_id = None
        for prompt in ("What is 12 times 7?", "What did I ask?"):
            arguments = {"prompt": prompt, "session_id": session_id}
            result = await client.call_tool("run_agent_tutor", arguments)
            if result.is_error:
                print("error:", result.content[0].text)
                return
            print("answer:", result.structured_content["answer"])
            session_id = result.structured_content["session_id"]

        history = await client.read_resource(f"legate://sessions/{session_id}")
        for message in json.loads(history.contents[0].text)["messages"]:
            if message["text"]:
                print(f"  {message['role']}: {message['text']}")


async def main():
    server = uvicorn.Server(uvicorn.Config(api, log_level="warning"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        serving = asyncio.create_task(server.serve([listener]))
        await be_the_client(f"http://127.0.0.1:{listener.getsockname()[1]}/mcp")
        server.should_exit = True
        await serving


asyncio.run(main())
