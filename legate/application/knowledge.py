"""Commands and queries on the index of resources."""

import builtins
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import get_args

from legate.application.arguments import type_checked
from legate.application.core import Core
from legate.application.keeping import append, holding, listed, text_of
from legate.application.plans.registry import all_resources, named, private_paths, types_of
from legate.domain.bookkeeping import KnowledgeIndexed
from legate.domain.errors import ConfigurationError, NotFoundError
from legate.domain.names import unknown
from legate.domain.resources import Resource
from legate.extras import missing_extra
from legate.knowledge import embedding, graph, walking
from legate.knowledge.index import Index, Indexing, OnProgress, Revision
from legate.knowledge.search import Hit, Mode, search
from legate.store.stream import Events, Stream

_HANDLERS = ("git", "directory", "file")
_MAX_HITS, _MAX_ROWS = 100, 100_000


@type_checked
class Knowledge:
    """Where no `resources` are given, all that can be indexed, or that have been, are meant."""

    def __init__(self, core: Core) -> None:
        self._core = core

    def index(
        self,
        resources: Sequence[str] = (),
        *,
        embeddings: bool = True,
        on_progress: OnProgress | None = None,
    ) -> list[Indexing]:
        """Take in the files that have changed. Without the `knowledge` extra, none is embedded."""
        if not (found := indexable(self._core, listed(resources))):
            raise NotFoundError(
                "there is no git, directory or file resource; `legate resource add`"
            )
        embeds = embeddings and embedding.is_installed()
        missing_last = sorted(found, key=lambda each: not Path(each.location).exists())
        return [self._index(each, embeds, on_progress) for each in missing_last]

    def search(
        self, query: str, resources: Sequence[str] = (), *, limit: int = 5, mode: Mode = "both"
    ) -> list[Hit]:
        """The best passages first."""
        if mode not in get_args(Mode):
            raise ConfigurationError(unknown("mode", mode, get_args(Mode)))
        if mode == "embeddings" and not embedding.is_installed():
            raise missing_extra("knowledge")
        names, text = indexed(self._core, listed(resources)), text_of(query, "a query")
        return search(index_of(self._core), names, text, _within(limit, _MAX_HITS), mode)

    def query(
        self,
        sparql: str,
        resources: Sequence[str] = (),
        *,
        revision: int | None = None,
        limit: int = 1000,
    ) -> graph.GraphAnswer:
        """Ask the graph as it is, or as it was just after a revision."""
        names, latest = indexed(self._core, listed(resources)), self.revisions()[-1].number
        if revision is not None and not 1 <= revision <= latest:
            raise NotFoundError(f"no revision {revision}: they go from 1 to {latest}")
        asked = text_of(sparql, "a query"), revision or latest, _within(limit, _MAX_ROWS)
        return graph.ask(index_of(self._core), names, *asked)

    def revisions(self) -> builtins.list[Revision]:
        return index_of(self._core).revisions()

    def _index(self, resource: Resource, embeds: bool, on_progress: OnProgress | None) -> Indexing:
        core, index, place = self._core, index_of(self._core), Path(resource.location)
        if not place.exists():
            raise NotFoundError(
                f"{resource.name} cannot be indexed, as {place} is missing; "
                "`legate resource remove` takes it out of the index"
            )
        root, private = place if place.is_dir() else place.parent, private_paths(core)
        patterns = [*resource.fields["shared"], *resource.fields.get("ignore", ())]

        def leaves_out(path: Path) -> bool:
            names = path.name, path.relative_to(root).as_posix()
            return path in private or any(fnmatchcase(n, p) for n in names for p in patterns)

        with holding(core.log, [("knowledge", resource.name)]):
            files = list(walking.files_in(place, leaves_out))
            done = index.update(resource.name, root, files, on_progress)
            if touched := len(done.added + done.changed + done.removed):
                stream = Stream(core.log, "knowledge", resource.name, Events(), whole=False)
                event = KnowledgeIndexed(name=resource.name, revision=done.revision, files=touched)
                append(core, (stream, [event]))
            embedded = index.embed(resource.name, on_progress) if embeds else 0
        return done.model_copy(update={"embedded": embedded})


def index_of(core: Core) -> Index:
    (home := core.settings.key_file.parent.resolve()).mkdir(0o700, parents=True, exist_ok=True)
    return Index(home / "knowledge.db")


def indexable(core: Core, names: Sequence[str]) -> list[Resource]:
    types, found = types_of(core.log), named(core.log, names) or all_resources(core.log)
    fit = [each for each in found if types.handler(each.type) in _HANDLERS]
    for each in (each for each in found if names and each not in fit):
        raise ConfigurationError(
            f"{each.name} is {each.type}; only {', '.join(_HANDLERS)} are indexed"
        )
    return fit


def indexed(core: Core, names: Sequence[str]) -> list[str]:
    known = {each.resource for each in index_of(core).revisions()}
    found = [each.name for each in indexable(core, names) if each.name in known]
    if missing := [name for name in names if name not in found]:
        raise NotFoundError(
            f"{missing[0]} is not indexed; run `legate knowledge index {missing[0]}`"
        )
    if not found:
        raise NotFoundError("nothing is indexed yet; run `legate knowledge index`")
    return found


def _within(limit: int, most: int) -> int:
    if not 1 <= limit <= most:
        raise ConfigurationError(f"a limit is from 1 to {most:,}")
    return limit
