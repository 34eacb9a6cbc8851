"""`legate knowledge`: the index of resources, its search and its graph."""

from typing import Annotated, Literal

import typer

from legate.cli.app import open_app
from legate.cli.files import read_text
from legate.cli.options import Full, argument, flag, group, many, option
from legate.cli.render import layout
from legate.cli.render.lists import note_more, print_list
from legate.cli.render.terminal import err, out
from legate.formatting.wording import count, dotted

commands = group()

ResourceFilter = Annotated[list[str] | None, many("--resource", "NAME", "Only this resource.")]
_BAR = 24
_SHOWN_LINES = 6


@commands.command()
def index(
    resources: Annotated[
        list[str] | None, argument("RESOURCE", "By default, all with files.")
    ] = None,
    text_only: Annotated[bool, flag("--text-only", "Make no embeddings.")] = False,
) -> None:
    """Index the files that have changed since the last time."""
    from legate.extras import missing_extra

    with open_app() as app, err.progress() as show:

        def draw(stage: str, done: int, total: int) -> None:
            show(f"{stage:<9} [{'#' * (_BAR * done // total):<{_BAR}}] {done:,} of {total:,}")

        done = app.knowledge.index(resources or (), embeddings=not text_only, on_progress=draw)
    if out.as_json:
        out.json(done)
    else:
        for each in done:
            files = {"added": each.added, "changed": each.changed, "removed": each.removed}
            skipped = ", ".join(f"{number:,} {reason}" for reason, number in each.skipped.items())
            said = dotted(
                *(f"{len(paths):,} {verb}" for verb, paths in files.items() if paths),
                f"{each.unchanged:,} unchanged",
                skipped and f"skipped {skipped}",
                f"{count(each.embedded, 'passage')} embedded" if each.embedded else None,
            )
            out.line((f"{each.resource}, revision {each.revision}: ", "bold"), said)
    if not (text_only or app.knowledge.can_embed):
        err.hint(f"Search is by words alone, as {missing_extra('knowledge')}")


@commands.command()
def search(
    query: Annotated[str, argument("TEXT", "A question, or some words.")],
    resources: ResourceFilter = None,
    mode: Annotated[
        Literal["both", "text", "embeddings"], typer.Option(help="What to search by.")
    ] = "both",
    limit: Annotated[int, option("N", "Give at most N passages.")] = 5,
    full: Full = False,
) -> None:
    """Find passages, and give their files and lines."""
    with open_app() as app:
        hits = app.knowledge.search(query, resources or (), limit=limit, mode=mode)
        if out.as_json:
            out.json(hits)
            return
        for hit in hits:
            about = dotted(hit.resource, hit.symbol, f"{hit.score:.2f}")
            out.line((hit.place, "bold"), (f"  {about}", "dim"))
            for line in hit.text.split("\n")[: None if full else _SHOWN_LINES]:
                out.text(f"  {line}" if full else layout.clip(f"  {line}", layout.width()))
            out.line()
    if not hits:
        err.line("Nothing was found.")


@commands.command()
def query(
    sparql: Annotated[str, argument("SPARQL", "A query, or - to read one.")],
    resources: ResourceFilter = None,
    revision: Annotated[int | None, option("REVISION", "As the graph was then.", "--as-of")] = None,
    limit: Annotated[int, option("N", "Give at most N rows.")] = 1000,
) -> None:
    """Query the graph of files, symbols and imports. The prefix kg: is declared."""
    text = read_text(None) if sparql == "-" else sparql
    with open_app() as app:
        found = app.knowledge.query(text, resources or (), revision=revision, limit=limit)
        if out.as_json:
            out.json([dict(zip(found.columns, row, strict=True)) for row in found.rows])
        elif found.rows and found.columns:
            layout.table(found.columns, found.rows)
        else:
            err.line("Nothing matches.")
    note_more(len(found.rows), found.more)


@commands.command()
def revisions() -> None:
    """List the indexings that changed something."""
    with open_app() as app:
        print_list(
            app.knowledge.revisions(),
            [("REVISION", lambda row: row.number), "time", "resource"],
            empty="Nothing is indexed yet; run `legate knowledge index`.",
        )
