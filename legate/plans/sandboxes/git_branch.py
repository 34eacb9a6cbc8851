"""The branch of a plan's worktree, on which a person may have made commits."""

from collections.abc import Sequence

from legate.plans.sandboxes.git_process import Git


def rescue(git: Git, branch: str, tips: Sequence[str], own: Sequence[str]) -> list[str]:
    """Give a new branch to each tip that only `branch` holds, unless it is the plan's `own`.

    Returns the names of the new branches.
    """
    made: list[str] = []
    if not git.succeeds("show-ref", "--verify", f"refs/heads/{branch}"):
        return made
    safe = "--not", "HEAD", *own, f"--exclude={branch}", "--branches"
    for tip in (f"refs/heads/{branch}", *tips):
        if commit := git.text("rev-list", "--ignore-missing", "-1", tip, *safe, "--"):
            made.append(f"legate/kept-{commit[:8]}")
            git("branch", made[-1], commit)
    return made
