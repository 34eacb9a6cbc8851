"""The protocol that every model provider implements."""

from collections.abc import Callable
from typing import Protocol, runtime_checkable

from legate.domain.errors import ConfigurationError
from legate.domain.messages import ModelSettings, Reply, Request

OnText = Callable[[str], None]


class ModelUnavailable(ConfigurationError):
    """A model's server did not answer when the model was activated."""


@runtime_checkable
class Model(Protocol):
    """A language model.

    Legate records, times and retries each call, so `respond` makes exactly one attempt. A model
    may also have `activate()` and `deactivate()`, sync or async, which its agent calls when it
    starts and stops, and a `context_window` in tokens, within which requests are then kept. It
    is sent the attachments whose types match its `media_types`, such as `image/*`, and no others.
    """

    name: str
    """The model's name in the log, usually `provider/name`."""

    native_tools: bool
    """Whether it takes `request.tools`. If not, it is asked for JSON by `request.output_schema`."""

    async def respond(self, request: Request, on_text: OnText | None = None) -> Reply:
        """Reply to a request, passing text to `on_text` as it comes, or raise ModelError."""
        ...


def window_of(model: Model | None, settings: ModelSettings | None = None) -> int | None:
    """The model's window. For Ollama, which is told its window, `settings` may change it."""
    if settings and (window_for := getattr(model, "window_for", None)):
        return int(window_for(settings))
    return getattr(model, "context_window", None)
