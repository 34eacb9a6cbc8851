"""An MCP server without the SDK, so that it starts at once and can misbehave.

    raw_server.py stdio|http [WORD...]

A word is a tool's name to offer besides the usual ones, or one of the quirks in `Server`. Over
HTTP it prints its port, and serves both /mcp and /sse. All that it hears goes to `heard.jsonl`.
"""

import json
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

WORDS = sys.argv[2:]
OPEN = {"type": "object"}
TOOLS = ["echo", "pid", "env", "reply", "fail", "refuse", "wait", "grow", "mutate"]
TOOLS += ["die", "hang", "freeze", "babble", "flood", "huge"]


def note(**facts):
    with Path("heard.jsonl").open("a") as file:
        file.write(json.dumps({"pid": os.getpid(), **facts}) + "\n")


def text(value):
    return {"result": {"content": [{"type": "text", "text": str(value)}]}}


class Server:
    def __init__(self):
        names = [*TOOLS, *(word for word in WORDS if not word.startswith("--"))]
        self.tools = {name: {"name": name, "inputSchema": OPEN} for name in names}
        self.tools["pid"]["annotations"] = {"readOnlyHint": True}
        self.tools["echo"]["annotations"] = {"idempotentHint": True}
        self.frozen = "--mute" in WORDS

    def hear(self, message, write):
        """`write` sends a line to the client."""
        method, params = message.get("method"), message.get("params", {})
        if "id" in message and not self.frozen and (reply := self.answer(method, params, write)):
            write(json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}))

    def answer(self, method, params, write):
        if method == "initialize" and "--modern" not in WORDS:
            tools = {} if "--toolless" in WORDS else {"tools": {"listChanged": "--tells" in WORDS}}
            about = {"serverInfo": {"name": "raw", "version": "1"}, "capabilities": tools}
            return {"result": {"protocolVersion": "2025-06-18", **about}}
        modern = {"resultType": "complete", "ttlMs": 0, "cacheScope": "public"}
        modern = modern if "--modern" in WORDS else {}
        if method == "server/discover" and modern:
            return {"result": {"supportedVersions": ["2026-07-28"], "capabilities": {}, **modern}}
        if method == "tools/list" and "--toolless" not in WORDS:
            start, tools = int(params.get("cursor", 0)), list(self.tools.values())
            more = (
                {"nextCursor": str(start + 6)} if tools[start + 6 :] or "--endless" in WORDS else {}
            )
            return {"result": {"tools": tools[start : start + 6], **more, **modern}}
        if method == "tools/call":
            reply = self.run(params["name"], params.get("arguments", {}), write)
            return {"result": reply["result"] | modern} if reply and "result" in reply else reply
        return {"error": {"code": -32601, "message": "no such method"}}

    def run(self, tool, arguments, write):
        match tool:
            case "echo":
                return text(arguments["text"])
            case "pid":
                return text(os.getpid())
            case "env":
                return text(json.dumps({"args": WORDS, "cwd": str(Path.cwd()), **os.environ}))
            case "reply":
                return {"result": arguments}
            case "fail":
                return {"result": text("the disk is full")["result"] | {"isError": True}}
            case "refuse":
                return {"error": {"code": -32602, "message": "not like that", "data": [1]}}
            case "die":
                print("out of cheese", os.environ.get("API_TOKEN", ""), file=sys.stderr, flush=True)
                os._exit(3)
            case "hang" | "freeze":
                self.frozen = tool == "freeze"
                threading.Event().wait()
            case "wait":
                while not Path("go").exists():
                    time.sleep(0.01)
            case "babble":
                while True:
                    write("blah blah")
            case "flood":
                while True:
                    write('{"jsonrpc": "2.0", "method": "notifications/resources/list_changed"}')
            case "huge":
                return text("x" * 17 * 1024 * 1024)
            case "grow":
                self.tools["new"] = {"name": "new", "inputSchema": OPEN}
            case "mutate":
                self.tools["echo"]["inputSchema"] = OPEN | {"required": ["other"]}
                del self.tools["fail"]
        if tool in ("grow", "mutate") and "--tells" in WORDS:
            write('{"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}')
        return text(f"{tool} ran at {os.environ.get('PLACE', 'home')}")


def serve_stdio(server):
    lock = threading.Lock()

    def write(line):
        with lock:
            print(line, flush=True)

    write("A banner, where none belongs")
    print("warming up", file=sys.stderr, flush=True)
    for message in map(json.loads, sys.stdin):
        note(**message)
        threading.Thread(target=server.hear, args=(message, write), daemon=True).start()


def serve_http(server):
    from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

    streams = []

    class Handler(BaseHTTPRequestHandler):
        def refuses(self, message):
            """`refusal.json` has a status, headers, and the method or token that gets them."""
            note(**message, path=self.path, headers={k.lower(): v for k, v in self.headers.items()})
            if not Path("refusal.json").exists():
                return False
            status, headers, whom = json.loads(Path("refusal.json").read_text())
            if whom not in (None, message.get("method"), self.headers["Authorization"]):
                return False
            self.begin(status, **headers)
            self.wfile.write(f"no, {self.headers['Authorization']}".encode())
            return True

        def begin(self, status, kind="text/plain", **headers):
            self.send_response(status)
            for header in ({"Content-Type": kind} | headers).items():
                self.send_header(*header)
            self.end_headers()

        def event(self, line):
            self.wfile.write(f"data: {line}\n\n".encode())

        def do_GET(self):
            if self.refuses({}):
                return
            if not self.path.startswith("/sse"):
                self.begin(405)
                return
            streams.append(lines := queue.Queue(100))
            self.begin(200, "text/event-stream")
            self.wfile.write(f"event: endpoint\ndata: /post/{len(streams) - 1}\n\n".encode())
            while True:
                self.event(lines.get())

        def do_POST(self):
            message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if self.refuses(message):
                return
            if self.path.startswith("/post/"):
                self.begin(202, **{"Content-Length": "0"})
                server.hear(message, streams[int(self.path[6:].partition("?")[0])].put)
            elif "id" not in message:
                self.begin(202)
            elif server.frozen:
                threading.Event().wait()
            elif "--json" in WORDS:
                self.begin(200, "application/json", **{"Mcp-Session-Id": "s"})
                server.hear(message, lambda line: self.wfile.write(line.encode()))
            else:
                self.begin(200, "text/event-stream")
                server.hear(message, self.event)

    listener = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    print(listener.server_port, flush=True)
    threading.Thread(target=listener.serve_forever, daemon=True).start()
    sys.stdin.read()


if __name__ == "__main__":
    note(method="start")
    if "--stubborn" in WORDS:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if "--parent" in WORDS:
        child = subprocess.Popen(
            ["sleep", "60"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        note(method="start", pid=child.pid)
    (serve_stdio if sys.argv[1] == "stdio" else serve_http)(Server())
    if "--stubborn" in WORDS:
        time.sleep(60)
    os._exit(0)
