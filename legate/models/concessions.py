"""Send a request again in the next best form if a server refuses a part of it.

Servers that speak one protocol differ in what they take, and tell only by refusing. A refusal
costs no tokens, so the requests count as one attempt.
"""

import re
from collections.abc import Awaitable, Callable, Hashable, Sequence
from dataclasses import dataclass, replace

from legate.domain.messages import Message, ModelError, Reply, Request
from legate.domain.values import Json, to_json

Body = dict[str, Json]

# llama.cpp and Ollama answer 500 to much that they cannot take.
_REFUSALS = (400, 415, 422, 500, 501)
_UNSUPPORTED = (
    r"unsupported|not? .{0,20}(support|allowed|permitted|enabled)|n't support|unrecognized"
    r"|unknown|unexpected|extra_forbidden|deprecated|only \S+ is allowed"
)


@dataclass(frozen=True, eq=False)
class Concession:
    """A change to a request, for a refusal whose message matches all of `patterns`."""

    patterns: tuple[str, ...]
    lasting: bool = True
    """Whether the refusal is about the server, so that later requests are changed at once."""

    def answers(self, error: ModelError) -> bool:
        """True if the change may cure this error."""
        message = str(error).partition(" (HTTP ")[0]
        return all(re.search(pattern, message, re.IGNORECASE) for pattern in self.patterns)


Concessions = frozenset[Concession]


def unsupported(field: str) -> Concession:
    """The concession for a field that a server lacks. A value out of range stays an error."""
    return Concession((field, _UNSUPPORTED))


_FORMAT = r"response.?format|text\.format|json.?(schema|object|mode)|structured output|mime.?type"
NOT_THIS_SCHEMA = Concession((r"invalid (json )?schema|too many states|grammar",), lasting=False)
NO_SCHEMA = Concession((_FORMAT,))
NO_JSON_MODE = Concession((_FORMAT,))
NO_TEMPERATURE = unsupported("temperature")
NO_TOP_P = unsupported("top_?p")
NO_SEED = unsupported("seed")
NO_SYSTEM = unsupported("system (role|message|prompt)|developer instruction")
# A signature may be good only for the account that it was made for, and stays in the history.
NO_EARLIER_SIGNATURES = Concession(("signature", "corrupt|invalid|not valid"), lasting=False)
_COMMON = (
    NOT_THIS_SCHEMA,
    NO_SCHEMA,
    NO_JSON_MODE,
    NO_TEMPERATURE,
    NO_TOP_P,
    NO_SEED,
    NO_SYSTEM,
    NO_EARLIER_SIGNATURES,
)

learned: dict[Hashable, Concessions] = {}
"""The lasting concessions with which each server has answered in this process."""


async def negotiate(
    server: Hashable,
    request: Request,
    build: Callable[[Request, Concessions], Body],
    send: Callable[[Body], Awaitable[Reply]],
    own: Sequence[Concession] = (),
) -> Reply:
    """Send the body that `build` makes, conceding what is refused. `own` are the protocol's."""
    # What a model takes can depend on whether it reasons.
    key = server, request.settings.reasoning
    made = learned.get(key, frozenset())
    body = build(_conceded(request, made), made)
    while True:
        try:
            reply = await send(body)
        except ModelError as error:
            if error.status not in _REFUSALS or error.overflow or error.retry_after is not None:
                raise
            options = (made | {each} for each in (*own, *_COMMON) if each.answers(error))
            bodies = ((more, build(_conceded(request, more), more)) for more in options)
            changed = next((option for option in bodies if option[1] != body), None)
            if changed is None:
                raise
            made, body = changed
        else:
            if lasting := frozenset(each for each in made if each.lasting):
                learned[key] = lasting
            return reply


def takes_schema(made: Concessions) -> bool:
    """True unless the output's schema has moved to the prompt."""
    return made.isdisjoint((NOT_THIS_SCHEMA, NO_SCHEMA, NO_JSON_MODE))


def _conceded(request: Request, made: Concessions) -> Request:
    if not made:
        return request
    system, messages = request.system, request.messages
    if request.output_schema is not None and not takes_schema(made):
        wanted = f"Reply with JSON alone, which fits this schema: {to_json(request.output_schema)}"
        system = f"{system}\n\n{wanted}".lstrip()
    if NO_EARLIER_SIGNATURES in made:
        messages = [message.model_copy(update={"opaque": None}) for message in messages]
    if NO_SYSTEM in made and system:
        system, messages = "", [Message(role="user", text=system), *messages]
    dropped = {
        name: None for name, each in (("top_p", NO_TOP_P), ("seed", NO_SEED)) if each in made
    }
    return replace(
        request,
        system=system,
        messages=messages,
        temperature=None if NO_TEMPERATURE in made else request.temperature,
        settings=request.settings.model_copy(update=dropped),
    )
