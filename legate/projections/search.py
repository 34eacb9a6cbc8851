"""The index of messages' words: FTS5 on SQLite, and arrays of the same words on PostgreSQL."""

import re
import unicodedata
from abc import ABC, abstractmethod
from typing import Any

from sqlalchemy import (
    ARRAY,
    BigInteger,
    ColumnElement,
    Connection,
    Select,
    Text,
    cast,
    column,
    false,
    func,
    literal,
    select,
    table,
    text,
)

from legate.domain.errors import ConfigurationError
from legate.domain.values import to_json
from legate.projections.fts_merge import Writing, merge_index
from legate.projections.session_filters import Filter, Position
from legate.projections.tables import KEYS_A_SESSION, messages, sessions

_MAX_SEARCH_CHARS = 1000
_MAX_WORD_CHARS = 200
_SNIPPET_WORDS = 16
_WORD = re.compile(r"[^\W_]+")
_ACCENTS = re.compile("[\u0300-\u036f]")


class Search(ABC):
    """Full-text search. A message matches if it has all the words, whatever their case and accents.

    The parts of a word such as `A-1042` must follow each other.
    """

    index: Any
    key: str

    @abstractmethod
    def create(self, connection: Connection) -> None: ...

    @abstractmethod
    def add(self, connection: Connection, after: int) -> None:
        """Index the messages after a log position."""

    @abstractmethod
    def remove(self, connection: Connection, session: int) -> None: ...

    @abstractmethod
    def contents(self, connection: Connection) -> str:
        """A query for all that the index holds."""

    @abstractmethod
    def snippet(self, words: str) -> ColumnElement[Any]:
        """Select the text of the first match in a row of `sessions`. Pass it to `trimmed`."""

    @abstractmethod
    def _has(self, index: Any, words: str) -> ColumnElement[bool]: ...

    def settle(self, writing: Writing) -> None:  # noqa: B027
        """Leave no word of a removed message in the index."""

    def trimmed(self, snippet: str, words: str) -> str:
        return snippet

    def saying(self, words: str) -> Filter:
        if not 0 < len(words.strip()) <= _MAX_SEARCH_CHARS:
            raise ConfigurationError(f"a search has 1 to {_MAX_SEARCH_CHARS} characters")
        index = self.index.alias("found").c
        key, session = index[self.key], index[self.key] // KEYS_A_SESSION
        found = select(session).distinct().where(self._has(index, words))
        return Filter(
            lambda bound: found.where(key < bound * KEYS_A_SESSION).order_by(
                self._order(key, session).desc()
            ),
            lambda position: self._matches(words, position).exists(),
        )

    def seq(self, words: str) -> ColumnElement[Any]:
        """Select the `seq` of the first match in a row of `sessions`."""
        return self._of_first(words, self.index.c[self.key] % KEYS_A_SESSION)

    def _order(self, key: Position, session: Position) -> Position:
        return session

    def _of_first(self, words: str, value: ColumnElement[Any]) -> ColumnElement[Any]:
        first = self._matches(words, sessions.c.position).order_by(self.index.c[self.key]).limit(1)
        return first.with_only_columns(value, maintain_column_froms=True).scalar_subquery()

    def _matches(self, words: str, position: Position) -> Select[Any]:
        key, lowest = self.index.c[self.key], position * KEYS_A_SESSION
        within = key.between(lowest, lowest + (KEYS_A_SESSION - 1))
        return (
            select(key).where(self._has(self.index.c, words), within).correlate_except(self.index)
        )


class _Fts5(Search):
    index = table("message_search", column("rowid", BigInteger), column("message_search"))
    key = "rowid"

    def create(self, connection: Connection) -> None:
        connection.exec_driver_sql(
            "CREATE VIRTUAL TABLE message_search USING fts5(text, calls, content='messages', "
            "content_rowid='search_key', tokenize='unicode61 remove_diacritics 2')"
        )

    def add(self, connection: Connection, after: int) -> None:
        new = "SELECT search_key, text, calls FROM messages WHERE position > ? ORDER BY +search_key"
        connection.exec_driver_sql(
            f"INSERT INTO message_search (rowid, text, calls) {new}", (after,)
        )

    def remove(self, connection: Connection, session: int) -> None:
        old = "SELECT 'delete', search_key, text, calls FROM messages WHERE session = ?"
        command = f"INSERT INTO message_search (message_search, rowid, text, calls) {old}"
        connection.exec_driver_sql(command, (session,))

    def settle(self, writing: Writing) -> None:
        merge_index(writing)

    def contents(self, connection: Connection) -> str:
        connection.exec_driver_sql(
            "CREATE VIRTUAL TABLE IF NOT EXISTS temp.words "
            "USING fts5vocab(main, message_search, instance)"
        )
        return "SELECT doc, term, col, offset FROM temp.words"

    def snippet(self, words: str) -> ColumnElement[Any]:
        around = func.snippet(text("message_search"), -1, "", "", "…", _SNIPPET_WORDS)
        return self._of_first(words, around)

    def _has(self, index: Any, words: str) -> ColumnElement[bool]:
        """Match all the words. Each is quoted, so that none is read as FTS5 syntax."""
        phrases = " ".join(f'"{word}"' for word in re.sub(r'["\0]', " ", words).split()) or '""'
        matching: ColumnElement[bool] = index.message_search.match(phrases)
        return matching

    def _order(self, key: Position, session: Position) -> Position:
        """Order by the key: the index yields rows that way, so a limit stops it early."""
        return key


class _Arrays(Search):
    """Search on PostgreSQL. A `tsvector` would split words differently, and refuses long text."""

    index = table("message_search", column("search_key", BigInteger), column("words", ARRAY(Text)))
    key = "search_key"

    def create(self, connection: Connection) -> None:
        connection.exec_driver_sql(
            "CREATE TABLE message_search (search_key bigint PRIMARY KEY, words text[]); "
            "CREATE INDEX message_search_words ON message_search USING gin (words)"
        )

    def add(self, connection: Connection, after: int) -> None:
        new = select(messages.c.search_key, messages.c.text, messages.c.calls)
        rows = connection.execute(new.where(messages.c.position > after)).all()
        texts = [" ".join(_words(f"{row.text} {to_json(row.calls)}")) for row in rows]
        connection.exec_driver_sql(
            "INSERT INTO message_search SELECT key, string_to_array(words, ' ') "
            "FROM unnest(%s::bigint[], %s::text[]) new(key, words)",
            ([row.search_key for row in rows], texts),
        )

    def remove(self, connection: Connection, session: int) -> None:
        lowest = session * KEYS_A_SESSION
        within = self.index.c.search_key.between(lowest, lowest + KEYS_A_SESSION - 1)
        connection.execute(self.index.delete().where(within))

    def contents(self, connection: Connection) -> str:
        return "SELECT search_key, words FROM message_search ORDER BY 1"

    def snippet(self, words: str) -> ColumnElement[Any]:
        calls = func.nullif(cast(messages.c.calls, Text), "[]")
        whole = select(func.concat_ws(" ", messages.c.text, calls))
        first = whole.where(messages.c.search_key == self.index.c.search_key).correlate(self.index)
        return self._of_first(words, first.scalar_subquery())

    def trimmed(self, snippet: str, words: str) -> str:
        wanted, found = set(_words(words)), list(_WORD.finditer(snippet))
        hits = (n for n, word in enumerate(found) if wanted.intersection(_words(word[0])))
        first = max(min(next(hits, 0) - _SNIPPET_WORDS // 4, len(found) - _SNIPPET_WORDS), 0)
        last = first + _SNIPPET_WORDS
        start, end = (
            found[first].start() if first else 0,
            found[last - 1].end() if found[last:] else None,
        )
        return ("…" if first else "") + snippet[start:end] + ("…" if end else "")

    def _has(self, index: Any, words: str) -> ColumnElement[bool]:
        if not (phrases := list(filter(None, map(_words, words.split())))):
            return false()
        has: ColumnElement[bool] = index.words.bool_op("@>")([w for each in phrases for w in each])
        joined = literal(" ") + func.array_to_string(index.words, " ", type_=Text) + " "
        for phrase in (each for each in phrases if len(each) > 1):
            has &= func.strpos(joined, f" {' '.join(phrase)} ") > 0
        return has


def search_of(dialect: str) -> Search:
    return _Fts5() if dialect == "sqlite" else _Arrays()


def _words(said: str) -> list[str]:
    plain = _ACCENTS.sub("", unicodedata.normalize("NFD", said.lower()))
    return [word[:_MAX_WORD_CHARS] for word in _WORD.findall(plain)]
