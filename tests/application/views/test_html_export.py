import base64
import getpass
import hashlib
from html.parser import HTMLParser

import pytest

from legate import IntegrityError, Reply, Usage, tool
from legate.application.views.html_export import render_html
from legate.store.exports import Export
from legate.testing import call
from tests.kit import scripted, send

GATED = tool(name="send", approval=True)(send.run)
MARKUP = '</title></style><script>go()</script><img src="x.png"> &amp; <!--'


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(html)
        self.text = "".join(self.texts)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.texts.append(data)


def export_of(app, session_id="last"):
    return Export.parse(app.sessions.export(session_id).encode(), "the export")


@pytest.mark.parametrize("strategy", ["react", "plan"])
def test_it_tells_who_did_what_and_how_to_check(app, strategy):
    agent, _ = scripted(app, [call("send", to="ada"), "Sent."], tools=[GATED], strategy=strategy)
    (request,) = agent.ask("Tell Ada", session_id="s", user_id="mia").pending
    assert "Statussuspended" in Page(render_html(export_of(app))).text
    app.pending.approve(request.id, reason="She asked for it")
    export = export_of(app)
    text = Page(render_html(export)).text
    story = ["mia", "Tell Ada", '"to": "ada"', "waits for approval"]
    story += [f"Approved by {getpass.getuser()}", "She asked for it", "sent to ada", "Sent."]
    for part in [*story, "legate audit verify", export.public_key]:
        _, found, text = text.partition(part)
        assert found, part
    assert all(event.hash in render_html(export) for event in export.events)


@pytest.mark.parametrize(
    ("costs", "total"), [((0.25, 0.0000005), "$0.2500005"), ((0.25, None), "cost unknown")]
)
def test_a_total_with_an_unknown_price_is_unknown(app, costs, total):
    usages = [Usage(input_tokens=1000, output_tokens=5, cost=cost) for cost in costs]
    agent, _ = scripted(app, [Reply(text="Hi.", usage=usage) for usage in usages])
    agent.ask("One", session_id="s")
    agent.ask("Two", session_id="s")
    assert f"Usage2,000 tokens in, 10 out · {total}" in Page(render_html(export_of(app))).text


def test_a_fork_shows_what_it_inherited_and_what_a_person_gave(app):
    agent, _ = scripted(app, [call("add", a=1, b=2), "3.", "4."])
    agent.ask("Go", session_id="s")
    app.sessions.fork("s", 7, result=4, new_id="f")
    page = Page(render_html(export_of(app, "f")))
    assert sum("inherited" in attributes.get("class", "") for _, attributes in page.tags) == 7
    assert "Forked from s at event 7" in page.text
    assert "Given bya person" in page.text


def test_recorded_text_stays_text(app):
    nasty = f"{MARKUP}\x1b\u202e\U000e0041"
    agent, _ = scripted(app, [call("send", to=nasty), nasty], tools=[GATED], instruction=nasty)
    (request,) = agent.ask(nasty, session_id=MARKUP, user_id=MARKUP, state={"k": nasty}).pending
    app.pending.deny(request.id, reason=nasty)
    html = render_html(export_of(app))
    page = Page(html)
    assert f"{MARKUP}U+001BU+202EU+E0041" in page.text
    assert html.replace("\n", "").isprintable()
    assert not {tag for tag, _ in page.tags} & {"script", "img", "link"}
    assert all(attributes.get("href", "#").startswith("#") for _, attributes in page.tags)


def test_the_policy_allows_the_style_and_nothing_else(app):
    scripted(app, ["Hi."])[0].ask("Go")
    html = render_html(export_of(app))
    style = html.partition("<style>")[2].partition("</style>")[0]
    allowed = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    (policy,) = [a["content"] for _, a in Page(html).tags if "http-equiv" in a]
    assert policy.startswith(f"default-src 'none'; style-src 'sha256-{allowed}';")
    assert "url(" not in style


def test_an_altered_export_gets_no_page(app):
    scripted(app, ["Hi."])[0].ask("Go")
    altered = Export.parse(app.sessions.export("last").replace("Hi.", "No.").encode(), "it")
    with pytest.raises(IntegrityError, match="fails verification at event"):
        render_html(altered)
