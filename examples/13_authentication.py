"""Map an API key to some URLs. It is sent there alone, and neither model nor log ever sees it."""

import os

from _common import model, show, trace
from _loopback import app_without, serve

from legate import Agent
from legate.testing import call

os.environ["WAREHOUSE_KEY"] = "wh-4f9a27c1d0"


def warehouse(path, headers, form):
    key = headers.get("X-Warehouse-Key")
    if key != "wh-4f9a27c1d0":
        return 401, {"error": "no key"}
    return 200, {"lamps": 1204, "your_key": key}  # Careless servers do echo keys.


url = serve(warehouse)
app = app_without("warehouse")
app.auth.create_credential("warehouse", "api_key", api_key="ENV:WAREHOUSE_KEY")
app.auth.create_scheme("warehouse", "api_key", parameter="X-Warehouse-Key")
app.auth.create_mapping(f"{url}/stock", credential="warehouse", scheme="warehouse")

clerk = Agent(
    "stock_clerk",
    tools=["http_request"],
    model=model(
        call("http_request", url=f"{url}/stock/lamps"),
        call("http_request", url=f"{url}/payroll"),
        "We have 1,204 lamps. The payroll is closed to me.",
    ),
    app=app,
)
result = clerk.ask(f"Read {url}/stock/lamps, and then {url}/payroll.", on_event=trace)
show(result)
events = app.sessions.events(result.session_id)
print("credentials used:", [e.data["credentials"] for e in events if e.type == "tool.finished"])
