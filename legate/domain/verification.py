"""What verifying or replaying a record finds."""

from legate.domain.values import Frozen


class Problem(Frozen):
    """A place where the record is not as written. A `seq` of 0 stands for the whole.

    `name` is a session's id, an agent's name or a read model's table.
    """

    kind: str
    name: str
    stream_id: str = ""
    seq: int = 0
    reason: str


class Verification(Frozen):
    """`signer` is the public key behind a checked file. With no master key no seal is opened."""

    ok: bool
    streams: int
    events: int
    problems: list[Problem]
    signer: str | None = None
    seals_opened: bool = True

    def __bool__(self) -> bool:
        return self.ok


class Divergence(Frozen):
    """The first event of a session that its replay does not repeat.

    `cause` is one line, and the same for sessions that differ in the same way.
    """

    session_id: str
    seq: int
    cause: str
    diff: str
