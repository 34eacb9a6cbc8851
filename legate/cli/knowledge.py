"""`legate knowledge`: the index of resources, its search and its graph."""

from typing import TYPE_CHECKING, Annotated, Literal

import typer

from legate.cli import layout
from legate.cli.common import AsJson, Full, group, many, note_more, open_app, print_list
from legate.cli.files import read_text
from legate.cli.terminal import err, out
from legate.domain.wording import count, dotted

if TYPE_CHECKING:
    from legate.knowledge.index import Indexing

commands = group()

Among = Annotated[list[str] | None, many("--resource", "NAME", "Only this resource.")]
_BAR = 24
_SHOWN_LINES = 6


@commands.command()
def index(
    resources: Annotated[
        list[str] | None, typer.Argument(metavar="RESOURCE", help="By default, all with files.")
    ] = None,
    text_only: Annotated[bool, typer.Option("--text-only", help="Make no embeddings.")] = False,
    as_json: AsJson = False,
) -> None:
    """Take in the files that have changed since the last indexing."""
    from legate.extras import missing_extra
    from legate.knowledge import embedding

    with open_app() as app:
        with err.progress() as show:

            def draw(stage: str, done: int, total: int) -> None:
                show(f"{stage:<9} [{'#' * (_BAR * done // total):<{_BAR}}] {done:,} of {total:,}")

            done = app.knowledge.index(resources or (), embeddings=not text_only, on_progress=draw)
        if as_json:
            out.json(done)
        for each in () if as_json else done:
            _print_indexing(each)
    if not (text_only or embedding.is_installed()):
        err.line((f"Search is by words alone, as {missing_extra('knowledge')}", "dim"))


@commands.command()
def search(
    query: Annotated[str, typer.Argument(metavar="TEXT", help="A question, or some words.")],
    resources: Among = None,
    mode: Annotated[
        Literal["both", "text", "embeddings"], typer.Option(help="What to search by.")
    ] = "both",
    limit: Annotated[int, typer.Option(metavar="N", help="Give at most N passages.")] = 5,
    full: Full = False,
    as_json: AsJson = False,
) -> None:
    """Find passages, and give their files and lines."""
    with open_app() as app:
        hits = app.knowledge.search(query, resources or (), limit=limit, mode=mode)
        if as_json:
            return out.json(hits)
        for hit in hits:
            about = dotted(hit.resource, hit.symbol, f"{hit.score:.2f}")
            out.line((hit.place, "bold"), (f"  {about}", "dim"))
            for line in hit.text.split("\n")[: None if full else _SHOWN_LINES]:
                out.text(f"  {line}" if full else layout.clip(f"  {line}", layout.width()))
            out.line()
    return None if hits else err.line("Nothing was found.")


@commands.command()
def query(
    sparql: Annotated[str, typer.Argument(metavar="SPARQL", help="A query, or - to read one.")],
    resources: Among = None,
    revision: Annotated[
        int | None, typer.Option("--as-of", metavar="REVISION", help="As the graph was then.")
    ] = None,
    limit: Annotated[int, typer.Option(metavar="N", help="Give at most N rows.")] = 1000,
    as_json: AsJson = False,
) -> None:
    """Ask the graph of files, symbols and imports. The prefix kg: is declared."""
    text = read_text(None) if sparql == "-" else sparql
    with open_app() as app:
        found = app.knowledge.query(text, resources or (), revision=revision, limit=limit)
        if as_json:
            out.json([dict(zip(found.columns, row, strict=True)) for row in found.rows])
        elif found.rows and found.columns:
            layout.table(found.columns, found.rows)
        else:
            err.line("Nothing matches.")
    note_more(len(found.rows), found.more)


@commands.command()
def revisions(as_json: AsJson = False) -> None:
    """List the indexings that changed something."""
    with open_app() as app:
        print_list(
            app.knowledge.revisions(),
            {
                "REVISION": lambda row: row.number,
                "TIME": lambda row: row.time,
                "RESOURCE": lambda row: row.resource,
            },
            as_json=as_json,
            more=None,
            empty="Nothing is indexed yet; run `legate knowledge index`.",
        )


def _print_indexing(done: "Indexing") -> None:
    files = {"added": done.added, "changed": done.changed, "removed": done.removed}
    counts = [f"{len(paths):,} {verb}" for verb, paths in files.items() if paths]
    skipped = ", ".join(f"{number:,} {reason}" for reason, number in done.skipped.items())
    embedded = f"{count(done.embedded, 'passage')} embedded" * bool(done.embedded)
    said = dotted(
        *counts, f"{done.unchanged:,} unchanged", skipped and f"skipped {skipped}", embedded
    )
    out.line((f"{done.resource}, revision {done.revision}: ", "bold"), said)
