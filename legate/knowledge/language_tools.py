"""An agent's tools for its language servers. A model names a symbol, and never counts columns."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from legate.domain.errors import ToolArgumentError
from legate.knowledge import scanner
from legate.knowledge.language_server import Connection, LanguageServer
from legate.knowledge.links import stays_in
from legate.tools.tool import Tool

_MAX_LINES = 100
_SEVERITIES = {1: "error", 2: "warning", 3: "information", 4: "hint"}


def language_tools(servers: Sequence[LanguageServer]) -> list[Tool]:
    names = "find_definition", "find_references", "hover", "list_symbols", "diagnostics"
    return [_LanguageTool(servers, name) for name in names]


class _LanguageTool(Tool):
    """A tool that runs the method of its own name, and is described by that one's docstring."""

    effect = "read"

    def __init__(self, servers: Sequence[LanguageServer], name: str) -> None:
        self.name = name
        self.run = getattr(self, name)
        self.description = str(self.run.__doc__)
        self._servers = servers

    async def find_definition(self, path: str, symbol: str, line: int | None = None) -> str:
        """Find where a symbol that occurs in a file is defined. `line` says which occurrence."""
        return self._places(path, await self._at("textDocument/definition", path, symbol, line))

    async def find_references(self, path: str, symbol: str, line: int | None = None) -> str:
        """Find every use of a symbol that occurs in a file. `line` says which occurrence."""
        from lsprotocol.types import ReferenceContext

        context = ReferenceContext(include_declaration=True)
        found = await self._at("textDocument/references", path, symbol, line, context=context)
        return self._places(path, found)

    async def hover(self, path: str, symbol: str, line: int | None = None) -> str:
        """Give the type and documentation of a symbol that occurs in a file."""
        found = await self._at("textDocument/hover", path, symbol, line)
        parts = found.contents if found else []
        parts = parts if isinstance(parts, list | tuple) else [parts]
        text = "\n".join(str(getattr(part, "value", part)) for part in parts)
        return text or "nothing is known of it"

    async def list_symbols(self, path: str) -> str:
        """List the classes, functions and variables that a file defines, with their lines."""
        found = await _request(*self._find(path), "textDocument/documentSymbol")
        return _listed(list(_outline(found or ())), "no symbols")

    async def diagnostics(self, path: str) -> str:
        """List a file's errors and warnings, such as type errors."""
        server, file = self._find(path)
        found = await server.ask(file, lambda connection: connection.diagnostics(file))
        lines = [
            f"{path}:{each.range.start.line + 1}: {_SEVERITIES[each.severity or 1]}: "
            + " ".join(each.message.split())
            for each in sorted(found, key=lambda each: (each.severity or 1, each.range.start.line))
        ]
        return _listed(lines, "no problems")

    async def deactivate(self) -> None:
        for server in self._servers:
            await server.stop()

    def _find(self, path: str) -> tuple[LanguageServer, Path]:
        """Return the server for a file, and the file's path within that server's root."""
        fitting = [each for each in self._servers if Path(path).suffix in each.languages]
        if not fitting or "\0" in path:
            known = ", ".join(suffix for each in self._servers for suffix in each.languages)
            raise ToolArgumentError(f"no language server here reads {path!r}; they read {known}")
        for server in fitting:
            place, root = server.place, server.place.root.resolve()
            for inner in (path.removeprefix(f"{place.seen_at}/"), path.removeprefix(place.prefix)):
                if (file := root / inner).is_file() and stays_in(root, file):
                    if why := scanner.read(file.resolve())[1]:
                        raise ToolArgumentError(f"{path} cannot be read: {why}")
                    return server, file.resolve().relative_to(root)
        raise ToolArgumentError(f"there is no file {path} in the language server's folder")

    async def _at(self, method: str, path: str, symbol: str, line: int | None, **more: Any) -> Any:
        """Send an LSP request about the position of a symbol in a file."""
        from lsprotocol.types import Position

        server, file = self._find(path)
        position = Position(*_position(_lines(server, file), symbol, line, path))
        return await _request(server, file, method, position=position, **more)

    def _places(self, path: str, found: Any) -> str:
        from pygls.uris import to_fs_path

        server, lines = self._find(path)[0], []
        for each in found if isinstance(found, Sequence) else filter(None, [found]):
            uri, span = (
                (each.uri, each.range)
                if hasattr(each, "uri")
                else (each.target_uri, each.target_selection_range)
            )
            file, number = Path(to_fs_path(uri) or uri), span.start.line
            if file.is_relative_to(server.place.seen_at):
                inner = file.relative_to(server.place.seen_at)
                text = "".join(_lines(server, inner)[number : number + 1]).strip()[:200]
                lines.append(f"{server.place.prefix}{inner}:{number + 1}: {text}")
            else:
                lines.append(f"{file}:{number + 1}")
        return _listed(lines, "none found; for another occurrence of the symbol, give its `line`")


async def _request(server: LanguageServer, file: Path, method: str, **params: Any) -> Any:
    """Send an LSP request about a file, and return the result."""
    from lsprotocol import types as lsp

    async def send(connection: Connection) -> Any:
        kind: Any = lsp.METHOD_TO_TYPES[method][2]
        request = kind(text_document=lsp.TextDocumentIdentifier(connection.uri(file)), **params)
        return await connection.client.protocol.send_request_async(method, request)

    return await server.ask(file, send)


def _lines(server: LanguageServer, file: Path) -> list[str]:
    root = server.place.root
    return scanner.read(root / file)[0].split("\n") if stays_in(root, root / file) else []


def _position(lines: list[str], symbol: str, line: int | None, path: str) -> tuple[int, int]:
    """Locate the last part of a dotted name, as LSP counts: from 0, in UTF-16 units."""
    numbers = sorted(range(len(lines)), key=lambda number: abs(number + 1 - (line or 0)))
    own = symbol.rpartition(".")[2]
    for text in dict.fromkeys((symbol, own)) if own else ():
        pattern = re.compile(rf"(?<!\w){re.escape(text)}(?!\w)")
        for number in numbers:
            if found := pattern.search(lines[number]):
                return number, len(lines[number][: found.end() - len(own)].encode("utf-16-le")) // 2
    raise ToolArgumentError(f"{symbol!r} does not occur in {path}")


def _outline(symbols: Iterable[Any], around: str = "") -> Iterator[str]:
    for each in symbols:
        flat = hasattr(each, "location")
        start = (each.location if flat else each).range.start.line + 1
        outer = f"{each.container_name}." if flat and each.container_name else around
        yield f"{start}: {each.kind.name.lower()} {outer}{each.name}"
        yield from _outline(getattr(each, "children", None) or (), f"{outer}{each.name}.")


def _listed(lines: list[str], empty: str) -> str:
    more = [f"[and {len(lines) - _MAX_LINES:,} more]"] if lines[_MAX_LINES:] else []
    return "\n".join([*lines[:_MAX_LINES], *more]) or empty
