"""A file's outline as triples."""

from collections.abc import Iterator
from pathlib import PurePosixPath
from urllib.parse import quote

from pyoxigraph import Literal, NamedNode, RdfFormat, Triple, serialize

from legate.knowledge.outlines import Outline

KG = "urn:legate:kg:"
TYPE = NamedNode("http://www.w3.org/1999/02/22-rdf-syntax-ns#type")


def kg(name: str) -> NamedNode:
    return NamedNode(KG + name)


def node_of(resource: str, path: object, symbol: str = "") -> NamedNode:
    place = quote(PurePosixPath(resource, str(path)).as_posix())
    fragment = f"#{quote(symbol)}" if symbol else ""
    return NamedNode(f"urn:legate:file:{place}{fragment}")


def facts_of(resource: str, path: str, module: str | None, outline: Outline) -> str:
    """Return a file's triples, as N-Triples."""
    triples = (Triple(*each) for each in _facts(resource, path, module, outline))
    return (serialize(triples, format=RdfFormat.N_TRIPLES) or b"").decode()


def _facts(
    resource: str, path: str, module: str | None, outline: Outline
) -> Iterator[tuple[NamedNode, NamedNode, NamedNode | Literal]]:
    places = [PurePosixPath(path), *PurePosixPath(path).parents]
    for place, inner in zip(places, [None, *places], strict=False):
        node = node_of(resource, place)
        yield node, TYPE, kg("Folder" if inner else "File")
        yield node, kg("path"), Literal(str(place))
        yield node, kg("resource"), Literal(resource)
        if inner:
            yield node, kg("contains"), node_of(resource, inner)
    file = node_of(resource, path)
    yield from ((file, kg("module"), Literal(name)) for name in filter(None, [module]))
    yield from ((file, kg("imports"), Literal(name)) for name in outline.imports)
    yield from ((file, kg("importsName"), Literal(name)) for name in outline.names)
    defined: dict[str, NamedNode] = {}
    for symbol in outline.symbols:
        outer, _, own = symbol.name.rpartition(".")
        if symbol.kind == "section" or outer not in defined:
            outer, own = "", symbol.name
        again = f" at {symbol.start}" if symbol.name in defined else ""
        node = node_of(resource, path, symbol.name + again)
        yield defined[outer] if outer else file, kg("contains"), node
        defined[symbol.name] = node
        yield node, TYPE, kg(symbol.kind.capitalize())
        yield node, kg("name"), Literal(own)
        yield node, kg("file"), file
        yield node, kg("startLine"), Literal(symbol.start)
        yield node, kg("endLine"), Literal(symbol.end)
