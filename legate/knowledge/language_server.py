"""A language server: started on demand, kept in step with the disk, and restarted if it dies."""

import asyncio
import os
import shutil
import signal
import sys
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from legate.domain.errors import ToolError, ToolTimeoutError
from legate.domain.values import Json
from legate.knowledge import scanner
from legate.tools.background_loop import in_background, spawn

T = TypeVar("T")

_MAX_CHANGES = 50
_INHERITED = ("PATH", "HOME", "LANG", "TMPDIR", "VIRTUAL_ENV")


@dataclass(frozen=True)
class Place:
    """Where a server's files are: in `root`, which a `confined` server sees as `seen_at`.

    The agent's paths may begin with `prefix`.
    """

    root: Path
    seen_at: Path
    prefix: str = ""
    confined: Callable[[list[str]], list[str]] = field(default=list)


class LanguageServer:
    """A language server, configured by the `fields` of its resource."""

    def __init__(self, name: str, fields: Mapping[str, Json], place: Place) -> None:
        self.name = name
        self.place = place
        self.languages: Mapping[str, str] = fields["languages"]
        self._fields = fields
        self._turn = asyncio.Lock()
        self._running: Connection | None = None

    async def ask(self, file: Path | None, question: Callable[["Connection"], Awaitable[T]]) -> T:
        """Open `file`, which is relative to the root, in the server, and run `question`."""
        return await in_background(self._ask(file, question))

    async def stop(self) -> None:
        if self._running:
            await in_background(self._stop())

    async def _ask(self, file: Path | None, question: Callable[["Connection"], Awaitable[T]]) -> T:
        from pygls.exceptions import JsonRpcException

        async with self._turn:
            try:
                async with asyncio.timeout(self._fields["timeout"]):
                    connection = await self._in_step()
                    if file:
                        connection.show(file)
                    return await connection.while_alive(question(connection))
            except JsonRpcException as error:
                raise ToolError(f"the language server {self.name} says: {error.message}") from None
            except TimeoutError:
                await self._stop()
                late = f"did not answer within {self._fields['timeout']:g} s, and will be restarted"
                raise ToolTimeoutError(f"the language server {self.name} {late}") from None
            except Died as died:
                await self._stop()
                raise ToolError(
                    f"the language server {self.name} has died{died}; the next call restarts it"
                ) from None
            except asyncio.CancelledError:  # Its answer would come to no one.
                await self._stop()
                raise

    async def _in_step(self) -> "Connection":
        """Return a connection that has seen the files on disk.

        Changed files are sent as documents, since servers act on change notices only after a delay.
        """
        now = await asyncio.to_thread(self._stamps)
        if running := self._running:
            changed = [path for path, stamp in now.items() if running.stamps.get(path) != stamp]
            if len(changed) <= _MAX_CHANGES and now.keys() == running.stamps.keys():
                running.stamps = now
                for path in changed:
                    running.show(path)
                return running
            await self._stop()
        command = self._command()
        self._running = running = Connection(self.place, self.languages, now)
        try:
            await running.start(command, self._fields["settings"], self._fields["env"])
        except BaseException:
            await self._stop()
            raise
        return running

    def _stamps(self) -> dict[Path, tuple[int, int]]:
        root, shared = self.place.root, {".venv", "node_modules"}
        files = scanner.files_in(root, lambda path: path.name in shared)
        own = ((file, file.lstat()) for file in files if file.suffix in self.languages)
        return {file.relative_to(root): (now.st_size, now.st_ctime_ns) for file, now in own}

    def _command(self) -> list[str]:
        program, *arguments = self._fields["command"]
        path = os.pathsep.join([*os.get_exec_path(), str(Path(sys.executable).parent)])
        if not (found := shutil.which(program, path=path)):
            raise ToolError(
                f"the language server {self.name} needs {program}, which is not installed"
            )
        return self.place.confined([found, *arguments])

    async def _stop(self) -> None:
        running, self._running = self._running, None
        if running:
            await running.stop()


class Died(Exception):
    """The server has exited. The message is the end of its error output, if any."""


class Connection:
    def __init__(
        self, place: Place, languages: Mapping[str, str], stamps: dict[Path, tuple[int, int]]
    ) -> None:
        from pygls.lsp.client import LanguageClient

        self.client = LanguageClient("legate", "1")
        self.stamps = stamps
        self._place = place
        self._languages = languages
        self._versions: dict[str, int] = {}
        self._published: dict[str, Any] = {}
        self._news = asyncio.Event()
        self._pulls = False
        self._said = b""
        self._life: asyncio.Task[None] | None = None

    def uri(self, file: Path) -> str:
        return (self._place.seen_at / file).as_uri()

    async def start(self, command: list[str], settings: Json, env: Mapping[str, Json]) -> None:
        from lsprotocol import types as lsp

        self._listen(settings)
        variables = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        variables |= {name: str(value) for name, value in env.items()}
        await self.client.start_io(
            command[0], *command[1:], cwd=self._place.root, env=variables, start_new_session=True
        )
        self._life = spawn(self._watch())
        root = self._place.seen_at
        can = lsp.ClientCapabilities(
            workspace=lsp.WorkspaceClientCapabilities(configuration=True),
            text_document=lsp.TextDocumentClientCapabilities(
                publish_diagnostics=lsp.PublishDiagnosticsClientCapabilities(version_support=True)
            ),
        )
        folders = [lsp.WorkspaceFolder(root.as_uri(), root.name)]
        opening = lsp.InitializeParams(can, root_uri=root.as_uri(), workspace_folders=folders)
        offered = await self.while_alive(self.client.initialize_async(opening))
        self._pulls = bool(offered.capabilities.diagnostic_provider)
        self.client.initialized(lsp.InitializedParams())
        self.client.workspace_did_change_configuration(lsp.DidChangeConfigurationParams(settings))

    def show(self, file: Path) -> None:
        """Send the server a file as it is on the disk."""
        from lsprotocol import types as lsp

        uri, (text, _) = self.uri(file), scanner.read(self._place.root / file)
        version = self._versions[uri] = self._versions.get(uri, 0) + 1
        self._published.pop(uri, None)
        with suppress(RuntimeError):  # It has died, as the question that follows will find.
            if version == 1:
                opened = lsp.TextDocumentItem(uri, self._languages[file.suffix], version, text)
                self.client.text_document_did_open(lsp.DidOpenTextDocumentParams(opened))
            else:
                document = lsp.VersionedTextDocumentIdentifier(version, uri)
                whole = [lsp.TextDocumentContentChangeWholeDocument(text)]
                change = lsp.DidChangeTextDocumentParams(document, whole)
                self.client.text_document_did_change(change)

    async def diagnostics(self, file: Path) -> list[Any]:
        from lsprotocol import types as lsp

        uri = self.uri(file)
        if self._pulls:
            asked = lsp.DocumentDiagnosticParams(lsp.TextDocumentIdentifier(uri))
            return list(
                getattr(await self.client.text_document_diagnostic_async(asked), "items", ())
            )
        while uri not in self._published:
            self._news.clear()
            await self._news.wait()
        return list(self._published[uri])

    async def while_alive(self, work: Awaitable[T]) -> T:
        assert self._life
        task = asyncio.ensure_future(work)
        try:
            await asyncio.wait([task, self._life], return_when=asyncio.FIRST_COMPLETED)
            if task.done() and not isinstance(task.exception(), RuntimeError | OSError):
                return task.result()
            await asyncio.wait([self._life], timeout=1)
        finally:
            task.cancel()
        said = " ".join(self._said.decode(errors="replace").split())
        raise Died(said and f" ({said})")

    async def stop(self) -> None:
        if self._life:
            self._life.cancel()
            await asyncio.wait([self._life])

    def _listen(self, settings: Json) -> None:
        from pygls.uris import to_fs_path

        @self.client.feature("textDocument/publishDiagnostics")
        def published(params: Any) -> None:
            uri = Path(to_fs_path(params.uri) or "/").as_uri()
            if params.version in (None, self._versions.get(uri)):
                self._published[uri] = params.diagnostics
                self._news.set()

        @self.client.feature("workspace/configuration")
        def configuration(params: Any) -> list[Json]:
            return [_section(settings, item.section) for item in params.items]

        quiet = "window/logMessage", "window/showMessage", "client/registerCapability", "$/progress"
        for method in quiet:
            self.client.feature(method)(lambda params: None)

    async def _watch(self) -> None:
        """Wait for the server to exit, and stop it if this task is cancelled."""
        process = self.client._server
        assert process
        assert process.stderr
        try:
            while chunk := await process.stderr.read(2**16):
                self._said = (self._said + chunk)[-300:]
            await process.wait()
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            with suppress(Exception):  # It may have been cut off in the middle of a message.
                await self.client.stop()  # type: ignore[no-untyped-call]


def _section(settings: Json, section: str | None) -> Json:
    for key in section.split(".") if section else ():
        settings = settings.get(key) if isinstance(settings, dict) else None
    return settings
