"""Versions of the strategies' code. A run records its version, and replays and resumes on it."""

from dataclasses import dataclass

from legate.domain.session.run import Run

BEHAVIOUR = 3
"""The version of a new run. A change to what strategies ask of the journal needs a new one."""


@dataclass(frozen=True)
class Behaviour:
    """What differs between the versions."""

    reports_incomplete: bool
    """A run that was cut short is `incomplete`, and no success."""
    polls_reads: bool
    """Repeating a `read` is no loop."""
    plans_after_results: bool
    """The plan strategy may plan again once it has seen its steps' results."""
    screens_history: bool
    """The history has an input as the callbacks left it."""
    screens_in_jobs: bool
    """`after_tool` callbacks see a background tool's result in its job, and not the job's id."""
    unwraps_json: bool
    """A call, a plan or an answer is found in the prose around it."""
    distrusts_cut_replies: bool
    """No call of a reply that was cut off is made, and no such correction is a whole answer."""
    passes_files_on: bool
    """The files that tools return go with an agent's answer, and with the tasks that it gives."""
    returns_to_models: bool
    """When the last fallback fails, the models that an earlier step gave up are asked again."""


_VERSIONS = {
    1: Behaviour(False, False, False, False, False, False, False, False, False),
    2: Behaviour(True, True, True, True, True, True, True, False, False),
    3: Behaviour(True, True, True, True, True, True, True, True, True),
}


def behaviour_of(run: Run) -> Behaviour:
    return _VERSIONS[run.started.behaviour]
