"""A tool acts for a user by OAuth 2. The run waits for their consent, which is asked once."""

from urllib.parse import parse_qsl, urlsplit

from _common import model, show, trace
from _loopback import app_without, serve

from legate import Agent, ToolContext, tool
from legate.testing import call


def calendar(path, headers, form):
    if path == "/token" and form.get("code") == "one-time-code":
        return 200, {"access_token": "anns-access-token", "expires_in": 3600}
    if headers.get("Authorization") == "Bearer anns-access-token":
        return 200, {"next": "dentist, Tuesday at 9"}
    return 401, {"error": "unauthorized"}


def browser(link):
    """Stands for the user, who logs in, agrees and is redirected."""
    asked = dict(parse_qsl(urlsplit(link).query))
    print(f"asked for: {asked['scope']}, with PKCE {asked['code_challenge_method']}")
    return f"{asked['redirect_uri']}?code=one-time-code&state={asked['state']}"


url = serve(calendar)
app = app_without("calendar")
app.auth.create_credential("calendar", "oauth2", client_id="diary", client_secret="diary-secret-1")
app.auth.create_scheme(
    "calendar",
    "oauth2",
    authorization_url=f"{url}/authorize",
    token_url=f"{url}/token",
    scopes="calendar.read",
)
app.auth.create_mapping(f"{url}/api", credential="calendar", scheme="calendar")


@tool(effect="read", credentials=["calendar"])
def next_appointment(context: ToolContext) -> str:
    """The user's next appointment."""
    return context.http.get(f"{url}/api/next").json()["next"]


secretary = Agent(
    "secretary",
    tools=[next_appointment],
    model=model(*[call("next_appointment"), "The dentist, on Tuesday."] * 2),
    app=app,
)
waiting = secretary.ask("What is next in my calendar?", user_id="ann")
print(f"{waiting.status}: {waiting.pending[0].why}")

# Under `legate web start`, the redirect comes to /auth/callback, which does this.
consent = app.auth.finish_consent(browser(waiting.pending[0].url))
show(consent.runs[-1])
show(secretary.ask("Look again: what is next?", user_id="ann", on_event=trace))
