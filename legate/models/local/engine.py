"""The one loaded copy of each GGUF file. Its methods block, and any thread may call them."""

import atexit
import json
import os
import secrets
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any
from weakref import WeakSet

# OpenMP reads this as it loads. By default its threads spin while they wait for each other,
# which slows replies several times over as soon as another program wants a core.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

import xllamacpp

from legate import forks
from legate.domain.errors import ConfigurationError
from legate.domain.messages import ModelError
from legate.domain.values import Json
from legate.models.local.schema import for_decoding

_engines: dict[tuple[Path, int], "Engine"] = {}
_exiting = threading.Event()
_forked_while_loaded = threading.Event()


def shared_engine(path: Path, context_window: int) -> "Engine":
    """Return this process's engine for a file and a context window."""
    return _engines.setdefault((path, context_window), Engine(path, context_window))


class Engine:
    """A llama.cpp server that answers one call at a time."""

    def __init__(self, path: Path, context_window: int) -> None:
        self.users: WeakSet[object] = WeakSet()
        self._path = path
        self._context_window = context_window
        self._lock = threading.Lock()
        self._server: Any = None
        forks.in_child(self, Engine._leave_to_parent)

    def _leave_to_parent(self) -> None:
        """Forget the server after a fork, which loses its threads. The child loads its own."""
        if self._server is not None:
            forks.abandon(self._server)
            _forked_while_loaded.set()
        self._lock, self._server = threading.Lock(), None

    def load(self) -> None:
        """Load the model, unless its users have left meanwhile."""
        if self._server is None:
            with self._lock:
                if self.users:
                    self._start()

    def unload(self) -> None:
        """Free the model, after the call in progress, unless it still has users."""
        if not self.users:
            with self._lock:
                self._stop_if_unused()

    def generate(
        self,
        body: dict[str, Json],
        schema: dict[str, Json] | None,
        on_chunk: Callable[[Json], object],
        abandoned: threading.Event,
    ) -> None:
        """Stream a Chat Completions request to `on_chunk`, until it ends or is `abandoned`."""

        def unwanted() -> bool:
            return abandoned.is_set() or _exiting.is_set()

        def forward(chunk: Json) -> bool:
            on_chunk(chunk)
            return unwanted()

        # A call can be stopped only at a chunk, so ask for chunks while the prompt is read too.
        body = {**body, "stream": True, "return_progress": True}
        with self._lock:
            if unwanted():
                return
            self._start()
            try:
                if schema is not None:
                    grammar = xllamacpp.json_schema_to_grammar(json.dumps(for_decoding(schema)))
                    body["grammar"] = grammar
                self._server.handle_chat_completions(body, forward)
            except (RuntimeError, ValueError) as error:
                raise ModelError(f"llama.cpp refused the request: {error}") from error
            finally:
                self._stop_if_unused()

    def _start(self) -> None:
        if self._server is not None or _exiting.is_set():
            return
        try:
            self._server = xllamacpp.Server(_settings(self._path, self._context_window))
        except RuntimeError as error:
            raise ConfigurationError(
                f"llama.cpp cannot load {self._path}: it is damaged, of an unknown architecture "
                "or too large for the memory"
            ) from error

    def _stop_if_unused(self) -> None:
        if self.users or self._server is None:
            return
        if _forked_while_loaded.is_set():  # The destructor would wait for a thread of the parent's.
            forks.abandon(self._server)
            return
        # There is no close(), only a destructor. It holds the GIL while a cancelled batch ends,
        # and hangs if the server's loop has yet to start. One round trip waits out both.
        self._server.handle_completions({"prompt": " ", "max_tokens": 1})
        self._server = None


@atexit.register
def _stop_all() -> None:
    """Unload every model, since llama.cpp's threads must end before the interpreter does."""
    _exiting.set()
    for engine in list(_engines.values()):
        engine.users.clear()
        engine.unload()


def _settings(path: Path, context_window: int) -> Any:
    settings = xllamacpp.CommonParams()
    settings.model.path = str(path)
    settings.verbosity = -1
    settings.warmup = False
    settings.n_ctx = context_window
    # A prompt is read in batches, and cancelling waits for the end of one.
    settings.n_batch = settings.n_ubatch = 64
    # Room for the prompts of other conversations while one has the context.
    settings.cache_ram_mib = 1024
    settings.prefill_assistant = False

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    # Past four, half are commonly hyperthreads or efficiency cores, which hold the others back.
    threads = max(min(cores or 1, 4), (cores or 1) // 2)
    settings.cpuparams.n_threads = settings.cpuparams_batch.n_threads = threads

    # The server insists on a port, though we call it directly: give it a key that nobody keeps.
    settings.hostnames = ["127.0.0.1"]
    settings.api_keys = [secrets.token_urlsafe(32)]
    settings.cors_origins = ""
    settings.cors_origins_explicit = True
    settings.cors_credentials = False
    settings.ui = False
    settings.endpoint_slots = False
    settings.n_threads_http = 1
    return settings
