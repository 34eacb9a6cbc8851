"""The index: one SQLite file of passages, vectors and facts, which can always be rebuilt."""

import hashlib
import re
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path

from legate.domain.errors import ConfigurationError
from legate.domain.values import Frozen, canonical
from legate.knowledge import embedding, scanner
from legate.knowledge.chunks import chunks_of, terms, words
from legate.knowledge.outlines import module_of, outline_of

OnProgress = Callable[[str, int, int], object]
"""Gets a stage, how much of it is done, and how much there is."""

_VECTORS_A_COMMIT = 32
_ESCAPED_BYTE = re.compile(r"\\u(dc[89a-f][0-9a-f])")  # How a name that is not UTF-8 is kept.
_SCHEMA = """
    PRAGMA journal_mode = WAL;
    CREATE TABLE IF NOT EXISTS revisions (number INTEGER PRIMARY KEY, resource, time);
    CREATE TABLE IF NOT EXISTS files (
        resource, path, stamp, digest, skipped, PRIMARY KEY (resource, path));
    CREATE TABLE IF NOT EXISTS chunks (
        id INTEGER PRIMARY KEY AUTOINCREMENT, resource, path, start, end, symbol, text);
    CREATE INDEX IF NOT EXISTS chunks_of_a_file ON chunks (resource, path);
    CREATE TABLE IF NOT EXISTS vectors (chunk INTEGER PRIMARY KEY, model, vector);
    CREATE VIRTUAL TABLE IF NOT EXISTS terms USING fts5(
        title, body, tokenize = 'porter unicode61 remove_diacritics 2');
    CREATE TABLE IF NOT EXISTS facts (resource, path, since, until, triples);
    CREATE INDEX IF NOT EXISTS facts_of_a_file ON facts (resource, path);
"""


class Indexing(Frozen):
    """What one indexing of a resource did. It has a new `revision` only if a file had changed.

    `skipped` counts the files that are not in the index, by reason.
    """

    resource: str
    revision: int
    added: list[str]
    changed: list[str]
    removed: list[str]
    unchanged: int
    skipped: dict[str, int]
    embedded: int = 0


class Revision(Frozen):
    number: int
    resource: str
    time: datetime


class Index:
    def __init__(self, file: Path) -> None:
        self.file = file

    @contextmanager
    def connect(self) -> Iterator[sqlite3.Connection]:
        self.file.touch(mode=0o600)
        try:
            with closing(sqlite3.connect(self.file, timeout=60)) as connection:
                connection.executescript(_SCHEMA)
                with connection:
                    yield connection
        except sqlite3.Error as error:
            raise ConfigurationError(
                f"the index {self.file} cannot be used: {error}; it can be deleted and made again"
            ) from None

    def revisions(self) -> list[Revision]:
        with self.connect() as connection:
            rows = connection.execute("SELECT * FROM revisions ORDER BY number").fetchall()
        return [Revision(number=n, resource=resource, time=time) for n, resource, time in rows]

    def update(
        self,
        resource: str,
        root: Path,
        files: Sequence[Path],
        on_progress: OnProgress | None = None,
    ) -> Indexing:
        """Index a resource's files in one transaction. Unchanged size and times skip a file."""
        with self.connect() as connection:
            connection.execute("BEGIN IMMEDIATE")
            update = _Update(connection, resource)
            for done, file in enumerate(files, 1):
                update.take(canonical(file.relative_to(root).as_posix()), file)
                if on_progress:
                    on_progress("reading", done, len(files))
            return update.finish()

    def embed(self, resource: str, on_progress: OnProgress | None = None) -> int:
        """Embed the passages that have no vector yet. Progress survives an interruption."""
        model = embedding.model_name()
        with self.connect() as connection:
            missing = connection.execute(
                "SELECT id, path, symbol, text FROM chunks LEFT JOIN vectors ON chunk = id "
                "WHERE resource = ? AND model IS NOT ?",
                (resource, model),
            ).fetchall()
            for start in range(0, len(missing), _VECTORS_A_COMMIT):
                some = missing[start : start + _VECTORS_A_COMMIT]
                vectors = embedding.embed([f"{_title(p, s)}\n{words(t)}" for _, p, s, t in some])
                rows = ((row[0], model, v.tobytes()) for row, v in zip(some, vectors, strict=True))
                connection.executemany("REPLACE INTO vectors VALUES (?, ?, ?)", rows)
                connection.commit()
                if on_progress:
                    on_progress("embedding", start + len(some), len(missing))
        return len(missing)

    def forget(self, resource: str) -> None:
        """Remove a resource from the index, with all its revisions."""
        with self.connect() as connection:
            _drop_chunks(connection, "resource = ?", resource)
            for table in ("files", "facts", "revisions"):
                connection.execute(f"DELETE FROM {table} WHERE resource = ?", (resource,))


class _Update:
    def __init__(self, connection: sqlite3.Connection, resource: str) -> None:
        self._connection, self._resource = connection, resource
        self._run = connection.execute
        rows = self._run(
            "SELECT path, stamp, digest, skipped FROM files WHERE resource = ?", [resource]
        )
        self._known = {path: rest for path, *rest in rows}
        [(self._revision,)] = self._run("SELECT coalesce(max(number), 0) + 1 FROM revisions")
        self._paths: dict[str, list[str]] = {"added": [], "changed": [], "removed": [], "same": []}
        self._skipped = Counter[str]()

    def take(self, path: str, file: Path) -> None:
        old_stamp, old, skipped = self._known.pop(path, (None, None, None))
        module, text, digest = module_of(file), "", old
        if (stamp := f"{_stamp(file)} {module!a}") != old_stamp or skipped == "unreadable":
            text, skipped = scanner.read(file)
            digest = None if skipped else _digest(module, text)
            row = self._resource, path, stamp, digest, skipped
            self._run("REPLACE INTO files VALUES (?, ?, ?, ?, ?)", row)
        self._skipped.update(filter(None, [skipped]))
        if digest == old:
            if not skipped:
                self._paths["same"].append(path)
            return
        self._paths["removed" if skipped else "changed" if old else "added"].append(path)
        self._retire(path)
        if not skipped:
            self._add(path, file, canonical(module), text)

    def finish(self) -> Indexing:
        paths, resource = self._paths, self._resource
        for path, (_, digest, _) in self._known.items():
            self._run("DELETE FROM files WHERE resource = ? AND path = ?", (resource, path))
            self._retire(path)
            if digest:
                paths["removed"].append(path)
        unchanged = len(paths.pop("same"))
        (latest,) = self._run(
            "SELECT max(number) FROM revisions WHERE resource = ?", [resource]
        ).fetchone()
        if not latest or any(paths.values()):
            latest, now = self._revision, datetime.now(UTC).isoformat()
            self._run("INSERT INTO revisions VALUES (?, ?, ?)", (latest, resource, now))
        counts = {"unchanged": unchanged, "skipped": dict(self._skipped)}
        return Indexing.model_validate({"resource": resource, "revision": latest} | paths | counts)

    def _retire(self, path: str) -> None:
        where = "resource = ? AND path = ?"
        _drop_chunks(self._connection, where, self._resource, path)
        ending = f"UPDATE facts SET until = ? WHERE {where} AND until IS NULL"
        self._run(ending, (self._revision, self._resource, path))

    def _add(self, path: str, file: Path, module: str | None, text: str) -> None:
        from legate.knowledge.facts import facts_of

        outline, place = outline_of(file, text), (self._resource, path)
        for chunk in chunks_of(text, outline.symbols):
            added = self._run(
                "INSERT INTO chunks VALUES (NULL, ?, ?, ?, ?, ?, ?)", (*place, *chunk)
            )
            found = added.lastrowid, _title(path, chunk.symbol), terms(chunk.text)
            self._run("INSERT INTO terms (rowid, title, body) VALUES (?, ?, ?)", found)
        facts = *place, self._revision, facts_of(*place, module, outline)
        self._run("INSERT INTO facts VALUES (?, ?, ?, NULL, ?)", facts)


def is_current(connection: sqlite3.Connection, resource: str, root: Path, path: str) -> bool:
    """True if a file still has the text that was indexed."""
    file = root / _ESCAPED_BYTE.sub(lambda found: chr(int(found[1], 16)), path)
    text, skipped = scanner.read(file)
    same = "SELECT 1 FROM files WHERE resource = ? AND path = ? AND digest = ?"
    return not skipped and any(
        connection.execute(same, (resource, path, _digest(module_of(file), text)))
    )


def _digest(module: str | None, text: str) -> str:
    return hashlib.sha256(f"{module!a}{text}".encode()).hexdigest()


def _drop_chunks(connection: sqlite3.Connection, where: str, *values: str) -> None:
    for table in ("terms", "vectors", "chunks"):
        connection.execute(
            f"DELETE FROM {table} WHERE rowid IN (SELECT id FROM chunks WHERE {where})", values
        )


def _title(path: str, symbol: str) -> str:
    return words(f"{path.rpartition('.')[0] or path} {symbol}").replace(".", " ")


def _stamp(file: Path) -> tuple[int, ...]:
    try:
        now = file.lstat()
    except OSError:
        return ()
    return now.st_size, now.st_mtime_ns, now.st_ctime_ns
