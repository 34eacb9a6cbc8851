"""Running a plan's command in a process that is killed just before or after a lasting change."""

import itertools
import multiprocessing
import os
import signal
import sys
from pathlib import Path

_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(["legate.application.plans.service", "tests.plans.kit"])


def dies(instant, script, verb, plan_id):
    """Whether it came as far as that instant."""
    given = dict(os.environ), Path.cwd(), instant, script, verb, plan_id
    (victim := _processes.Process(target=_live, args=given)).start()
    victim.join()
    assert victim.exitcode in (0, -signal.SIGKILL)
    return bool(victim.exitcode)


def _live(environment, folder, instant, script, verb, plan_id):
    import legate
    from legate.plans.sandboxes.git_process import Git
    from legate.store.writer import Writer
    from tests.plans.kit import worker

    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    instants = itertools.count()

    def tick():
        if next(instants) == instant:
            os.kill(os.getpid(), signal.SIGKILL)

    def on_change(event, arguments):
        if event == "os.rename" or (event == "os.remove" and os.path.lexists(arguments[0])):
            tick()

    async def append(*arguments, real=Writer.append):
        await real(*arguments)
        tick()

    def git(self, *words, real=Git.__call__, **options):
        output = real(self, *words, **options)
        if "merge" in words or (
            words[0] in ("worktree", "update-ref", "branch", "read-tree")
            and words[1] != "--show-current"
        ):
            tick()
        return output

    with legate.Legate() as app:
        agent = worker(app, script)  # noqa: F841
        Writer.append, Git.__call__ = append, git
        sys.addaudithook(on_change)
        getattr(app.plans, verb)(plan_id)
        instant = None
