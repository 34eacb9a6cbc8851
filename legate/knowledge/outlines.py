"""What a file defines and imports: exactly for Python, and by patterns for other languages."""

import ast
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_CODE = {
    *(".py", ".pyi", ".js", ".jsx", ".mjs", ".cjs", ".ts", ".tsx", ".go", ".rs", ".rb", ".java"),
    *(".kt", ".cs", ".swift", ".php", ".scala", ".c", ".h", ".cc", ".cpp", ".hpp"),
}
_DEFINITION = re.compile(
    r"[ \t]{0,8}(?:(?:export|default|pub(?:\(\w+\))?|public|private|protected|static|final"
    r"|abstract|async|data) ){0,4}"
    r"(function|class|interface|struct|enum|trait|type|func|fn|fun|def|module)"
    r" (?:\([^()]{0,80}\) )?(\w+)"
)
_IMPORT = re.compile(
    r"""(?:\bfrom |\brequire(?:_relative)?[ (]|^import (?:\w+ )?|^#include )"""
    r"""["'<]([^"'>\s]{1,200})"""
    r"|^(?:import|use|using|from) (?:static )?(\w[\w.:]{0,200})(?:;|$|\{| import )"
)
_HEADING = re.compile(r"#{1,6} +(.+)")


class Symbol(NamedTuple):
    """A definition in a file. `name` is qualified, as in `Client.send`. Lines count from 1."""

    name: str
    kind: str
    start: int
    end: int


class Outline(NamedTuple):
    """A file's symbols and imports. `names` has `a.b` for each `from a import b`."""

    symbols: list[Symbol]
    imports: list[str]
    names: list[str]


def module_of(file: Path) -> str | None:
    """Return the name that Python imports a file by."""
    if file.suffix not in (".py", ".pyi"):
        return None
    parts = [] if file.stem == "__init__" else [file.stem]
    for folder in file.parents:
        if not (folder / "__init__.py").exists():
            break
        parts.insert(0, folder.name)
    return ".".join(parts)


def outline_of(file: Path, text: str) -> Outline:
    if (module := module_of(file)) is not None:
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(text)
            package = module.split(".")[: None if file.stem == "__init__" else -1]
            return Outline(list(_symbols(tree, "")), *_imports(tree, package))
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            pass
    lines, suffix = text.removesuffix("\n").split("\n"), file.suffix.lower()
    if suffix in (".md", ".markdown"):
        return Outline(_up_to_the_next(list(_headings(lines)), len(lines)), [], [])
    if suffix not in _CODE:
        return Outline([], [], [])
    defined = ((_DEFINITION.match(line), number) for number, line in enumerate(lines, 1))
    starts = [(found[2], found[1], number) for found, number in defined if found]
    imports = (
        found[1] or found[2].rstrip(":") for line in lines if (found := _IMPORT.search(line))
    )
    return Outline(_up_to_the_next(starts, len(lines)), list(dict.fromkeys(imports)), [])


def _symbols(node: ast.AST, around: str) -> Iterator[Symbol]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
            is_class = isinstance(child, ast.ClassDef)
            kind = "class" if is_class else "method" if around else "function"
            start = min(each.lineno for each in (child, *child.decorator_list))
            yield Symbol(around + child.name, kind, start, child.end_lineno or start)
            yield from _symbols(child, f"{around}{child.name}.") if is_class else ()
        elif isinstance(child, ast.stmt | ast.ExceptHandler):
            yield from _symbols(child, around)


def _imports(tree: ast.AST, package: list[str]) -> tuple[list[str], list[str]]:
    modules, names = list[str](), list[str]()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            modules += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            above = package[: max(len(package) - node.level + 1, 0)] if node.level else []
            module = ".".join(filter(None, [*above, node.module]))
            modules += filter(None, [module])
            names += (f"{module}.{alias.name}".lstrip(".") for alias in node.names)
    return sorted(set(modules)), sorted(set(names))


def _headings(lines: list[str]) -> Iterator[tuple[str, str, int]]:
    in_code = False
    for number, line in enumerate(lines, 1):
        in_code ^= line.startswith(("```", "~~~"))
        if not in_code and (found := _HEADING.match(line)):
            yield found[1].strip()[:200], "section", number


def _up_to_the_next(starts: list[tuple[str, str, int]], last: int) -> list[Symbol]:
    ends = [*(start - 1 for *_, start in starts[1:]), last]
    return [Symbol(*each, end) for each, end in zip(starts, ends, strict=False)]
