"""Commands and queries on the index of resources."""

import builtins
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import get_args

from legate.application.arguments import type_checked
from legate.application.context import AppContext
from legate.application.repositories.resources import all_resources, named, private_paths, types_of
from legate.application.sync import entered, threaded
from legate.domain.change_plan.resources import Resource
from legate.domain.errors import ConfigurationError, NotFoundError
from legate.domain.system_events import KnowledgeIndexed
from legate.domain.validation import listed, text_of, unknown
from legate.extras import missing_extra
from legate.knowledge import embedding, graph, scanner
from legate.knowledge.graph import GraphAnswer
from legate.knowledge.index import Index, Indexing, OnProgress, Revision
from legate.knowledge.search import Hit, Mode, Roots, search
from legate.store.stream import Events, Stream

__all__ = ["GraphAnswer", "Hit", "Indexing", "Knowledge", "Mode", "Revision"]

_HANDLERS = ("git", "directory", "file")
_MAX_HITS, _MAX_ROWS = 100, 100_000


@type_checked
class Knowledge:
    """Index and search resources. With no `resources` given, a method uses all that it can."""

    def __init__(self, ctx: AppContext) -> None:
        self._ctx = ctx

    @property
    def can_embed(self) -> bool:
        """True if the extra that makes embeddings is installed."""
        return embedding.is_installed()

    def index(
        self,
        resources: Sequence[str] = (),
        *,
        embeddings: bool = True,
        on_progress: OnProgress | None = None,
    ) -> list[Indexing]:
        """Index the files that have changed. Embeddings need the `knowledge` extra."""
        if not (found := indexable(self._ctx, listed(resources))):
            raise NotFoundError(
                "there is no git, directory or file resource; `legate resource add`"
            )
        embeds = embeddings and embedding.is_installed()
        missing_last = sorted(found, key=lambda each: not Path(each.location).exists())
        return [self._index(each, embeds, on_progress) for each in missing_last]

    def search(
        self, query: str, resources: Sequence[str] = (), *, limit: int = 5, mode: Mode = "both"
    ) -> list[Hit]:
        """Find passages by their words and their meaning, the best first."""
        if mode not in get_args(Mode):
            raise ConfigurationError(unknown("mode", mode, get_args(Mode)))
        if mode == "embeddings" and not embedding.is_installed():
            raise missing_extra("knowledge")
        names, text = indexed(self._ctx, listed(resources)), text_of(query, "a query")
        roots = roots_of(self._ctx, names)
        return search(index_of(self._ctx), roots, text, _within(limit, _MAX_HITS), mode)

    def query(
        self,
        sparql: str,
        resources: Sequence[str] = (),
        *,
        revision: int | None = None,
        limit: int = 1000,
    ) -> GraphAnswer:
        """Run a SPARQL query on the graph as it is, or as it was just after a revision."""
        names, latest = indexed(self._ctx, listed(resources)), self.revisions()[-1].number
        if revision is not None and not 1 <= revision <= latest:
            raise NotFoundError(f"no revision {revision}: they go from 1 to {latest}")
        asked = text_of(sparql, "a query"), revision or latest, _within(limit, _MAX_ROWS)
        return graph.ask(index_of(self._ctx), names, *asked)

    def revisions(self) -> builtins.list[Revision]:
        return index_of(self._ctx).revisions()

    index_async = threaded(index)
    search_async = threaded(search)
    query_async = threaded(query)
    revisions_async = threaded(revisions)

    def _index(self, resource: Resource, embeds: bool, on_progress: OnProgress | None) -> Indexing:
        ctx, index, place = self._ctx, index_of(self._ctx), Path(resource.location)
        if not place.exists():
            raise NotFoundError(
                f"{resource.name} cannot be indexed, as {place} is missing; "
                "`legate resource remove` takes it out of the index"
            )
        root, private = _root_of(resource), private_paths(ctx)
        patterns = [*resource.fields["shared"], *resource.fields.get("ignore", ())]

        def leaves_out(path: Path) -> bool:
            names = path.name, path.relative_to(root).as_posix()
            return path in private or any(fnmatchcase(n, p) for n in names for p in patterns)

        with entered(ctx.log.locks.hold(("knowledge", resource.name))):
            files = list(scanner.files_in(place, leaves_out))
            done = index.update(resource.name, root, files, on_progress)
            if touched := len(done.added + done.changed + done.removed):
                stream = Stream(ctx.log, "knowledge", resource.name, Events(), whole=False)
                event = KnowledgeIndexed(name=resource.name, revision=done.revision, files=touched)
                ctx.execute_masked(stream, lambda _: [event])
            embedded = index.embed(resource.name, on_progress) if embeds else 0
        return done.model_copy(update={"embedded": embedded})


def index_of(ctx: AppContext) -> Index:
    (home := ctx.settings.home.resolve()).mkdir(0o700, parents=True, exist_ok=True)
    return Index(home / "knowledge.db")


def indexable(ctx: AppContext, names: Sequence[str]) -> list[Resource]:
    types, found = types_of(ctx.log), named(ctx.log, names) or all_resources(ctx.log).values()
    fit = [each for each in found if types.handler(each.type) in _HANDLERS]
    if names and (unfit := [each for each in found if each not in fit]):
        raise ConfigurationError(
            f"{unfit[0].name} is {unfit[0].type}; only {', '.join(_HANDLERS)} are indexed"
        )
    return fit


def roots_of(ctx: AppContext, names: Sequence[str]) -> Roots:
    return {each.name: _root_of(each) for each in indexable(ctx, names)}


def _root_of(resource: Resource) -> Path:
    place = Path(resource.location)
    return place if place.is_dir() else place.parent


def indexed(ctx: AppContext, names: Sequence[str]) -> list[str]:
    known = {each.resource for each in index_of(ctx).revisions()}
    found = [each.name for each in indexable(ctx, names) if each.name in known]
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
