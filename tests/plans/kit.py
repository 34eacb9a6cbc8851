"""An agent that follows a script of operations, and keeps nothing between its calls."""

import re

from legate import Reply, Usage
from legate.testing import FunctionModel, call
from tests.kit import WatchedAgent

USAGE = Usage(input_tokens=100, output_tokens=20)


def write(path, content):
    return call("write_file", path=path, content=content)


def run_sql(statement, **options):
    return call("run_sql", statement=statement, **options)


def command(line, **options):
    return call("run_command", command=line, **options)


def follow(script, request):
    """`script` has each operation's calls. One whose name begins with ~ is not in the strategy."""
    task, made = (
        [m.text for m in request.messages if m.role == "user"][-1],
        sum(m.role == "tool" for m in request.messages),
    )
    if not (asked := re.search(r"no later one: (.*)", task)):
        own = (text for text in script if not text.startswith("~"))
        return "\n".join(f"{n}. {text}, because it is due" for n, text in enumerate(own, 1))
    calls = script.get(asked[1], script.get(f"~{asked[1]}"))
    return calls[made] if made < len(calls) else f"Did {asked[1]}."


def worker(app, script, name="worker", **options):
    """The agent, which has `requests` as its model got them."""

    def reply(request):
        agent.requests.append(request)
        said = follow(script, request)
        if isinstance(said, Exception):
            raise said
        return (
            Reply(text=said, usage=USAGE)
            if isinstance(said, str)
            else Reply(calls=(said,), usage=USAGE)
        )

    agent = WatchedAgent(
        name, model=FunctionModel(reply), prices={"input": 1, "output": 2}, app=app, **options
    )
    agent.requests = []
    return agent


def executed(app, script, *resources, goal="Mend it", agent=None, **terms):
    """A plan on which the script has been carried out."""
    held = agent or worker(app, script)
    plan = app.plans.create(goal, agent=held.name, resources=resources or ["it"], **terms)
    return app.plans.execute(plan.id)


def results(app, plan):
    """What each call of its operations gave: a result, or an error."""
    events = (e for session in plan.sessions[1:] for e in app.sessions.events(session))
    return [e.data["error"] or e.data["result"] for e in events if e.type == "tool.finished"]


def topics(app, plan):

    log = app._ctx.log
    return [r.event.topic.removeprefix("plan.") for r in log.read(log.find("plan", plan.id))]
