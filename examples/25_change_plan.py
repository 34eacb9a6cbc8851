"""An agent fixes a failing test in a sandbox. The repository changes only after the review."""

import subprocess
import sys
import tempfile
from pathlib import Path

from _common import model, trace

from legate import Agent, Legate
from legate.testing import call

folder = tempfile.TemporaryDirectory()
repository = Path(folder.name)
(repository / "calc.py").write_text("def add(a, b):\n    return a - b\n")
(repository / "test_calc.py").write_text("from calc import add\n\nassert add(2, 3) == 5\n")


def git(*words: str) -> None:
    who = ["-c", "user.name=Example", "-c", "user.email=example@example.com"]
    subprocess.run(["git", *who, *words], cwd=repository, check=True)


git("init", "--quiet")
git("add", ".")
git("commit", "--quiet", "--message", "Add a calculator")

coder = Agent(
    "coder",
    instruction="You fix bugs with the smallest change.",
    model=model(
        call("read_file", path="calc.py"),
        "1. Make add use + in calc.py, because it subtracts",
        call("edit_file", path="calc.py", old="a - b", new="a + b"),
        "add now adds.",
    ),
)

with folder, Legate() as app:
    app.resources.add("calc", "git", repository, replace=True)
    plan = app.plans.create(
        "Fix add in calc.py, which subtracts",
        agent=coder.name,
        resources=["calc"],
        checks=[f"{sys.executable} test_calc.py"],
        invariants=[{"text": "The test stays", "check": "grep -q '== 5' test_calc.py"}],
    )
    plan = app.plans.execute(plan.id, on_event=trace)
    if plan.status != "review" or any(check.passed is False for check in plan.checks):
        app.plans.reject(plan.id)
        sys.exit(f"Rejected, with nothing changed: {plan.error or 'the test does not pass'}")
    for decision in plan.decisions:
        print(f"{decision.kind}: {decision.text}")
    print(app.plans.diff(plan.id))
    print("before:", (repository / "calc.py").read_text().split("return")[-1].strip())

    plan = app.plans.apply(plan.id, digest=plan.digest)
    print("checks:", [check.passed for check in plan.checks])
    print("after:", (repository / "calc.py").read_text().split("return")[-1].strip())

with Legate() as app:
    print("sessions that replay without it:", app.sessions.replay(*plan.sessions).identical)
