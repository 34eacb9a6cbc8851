"""A service account signs an assertion, and exchanges it for a token that later calls share."""

import json

from _common import model, show, trace
from _loopback import app_without, serve
from joserfc import jwt
from joserfc.jwk import RSAKey

from legate import Agent, ToolContext, tool
from legate.testing import call

key = RSAKey.generate_key(2048)


def cloud(path, headers, form):
    if path == "/token":
        claims = jwt.decode(form["assertion"], key, ["RS256"]).claims
        print(f"  verified {claims['iss']} for {claims['scope']}")
        return 200, {"access_token": "the-robots-token", "expires_in": 3600}
    if headers.get("Authorization") == "Bearer the-robots-token":
        return 200, {"files": len(path)}
    return 401, {"error": "unauthorized"}


url = serve(cloud)
# A cloud's console gives you this as a file. For Google's, the type is google_service_account.
account = {
    "client_email": "robot@example.com",
    "private_key": key.as_pem(private=True).decode(),
    "token_uri": f"{url}/token",
}
app = app_without("storage")
app.auth.create_credential("storage", "service_account", service_account_key=json.dumps(account))
app.auth.create_scheme("storage", "service_account", scopes="storage.read")
app.auth.create_mapping(f"{url}/buckets", credential="storage", scheme="storage")


@tool(effect="read")
def count_files(bucket: str, context: ToolContext) -> int:
    """How many files a bucket holds."""
    return context.http.get(f"{url}/buckets/{bucket}").json()["files"]


archivist = Agent(
    "archivist",
    tools=[count_files],
    model=model(
        call("count_files", bucket="invoices"),
        call("count_files", bucket="photos"),
        "17 invoices and 15 photos.",
    ),
    app=app,
)
show(archivist.ask("How many files are in the buckets invoices and photos?", on_event=trace))
