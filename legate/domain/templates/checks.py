"""Static checks of templates: their syntax errors, and whether they are cheap to evaluate."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice

from jinja2 import nodes, pass_context

from legate.domain.templates.sandbox import LITERAL_BRACES, SYNTAX_ERRORS, parse, sandbox, walk

_CHARS_PER_TOKEN = 200
"""So much text takes about as long to compile as one token."""
_MAX_CHECKED_TOKENS = 5000
_MAX_PLAIN_TOKENS = 1000

# Compiling these evaluates an expression, or writes code for every variable in scope.
_COSTLY_TO_COMPILE = (
    *(nodes.EvalContextModifier, nodes.Block),
    *(nodes.Include, nodes.Import, nodes.FromImport),
)
# Each runs once, in time linear in its operands, and gives little more than their joint size.
_PLAIN_NODES = (
    *(nodes.Template, nodes.Output, nodes.TemplateData, nodes.If, nodes.CondExpr),
    *(nodes.Const, nodes.Name, nodes.Getattr, nodes.Getitem, nodes.Slice, nodes.Keyword),
    *(nodes.Compare, nodes.Operand, nodes.And, nodes.Or, nodes.Not),
    *(nodes.Add, nodes.Sub, nodes.Neg, nodes.Div, nodes.Concat),
)
_PLAIN_FILTERS = {"count", "d", "default", "float", "int", "length"}
_PLAIN_TESTS = {"defined", "false", "mapping", "none", "number", "string", "true", "undefined"}

# Jinja evaluates constant output as it compiles, unless `finalize` needs a context.
_checker = sandbox.overlay(finalize=pass_context(lambda _, value: value))


def syntax_faults(templates: Iterable[tuple[str, str, bool]]) -> Iterator[str]:
    """Yield the syntax errors of templates, each given as (key, text, is_condition).

    The work is bounded: a template that does not fit is first compiled when it runs, under limits.
    """
    room = _MAX_CHECKED_TOKENS
    for key, text, is_condition in templates:
        if room <= 0:
            return
        if len(text) > room * _CHARS_PER_TOKEN:
            continue
        room -= _tokens(text, is_condition)
        if room >= 0 and (fault := _syntax_fault(text, is_condition)):
            yield f"{key}: {fault}"


def plain_tokens(texts: Iterable[str], are_conditions: bool) -> int | None:
    """Count templates' tokens. None if they are large, or have a loop, call or costly filter."""
    total = 1
    for text in texts:
        if len(text) > _MAX_PLAIN_TOKENS * _CHARS_PER_TOKEN:
            return None
        total += _tokens(text, are_conditions)
        if total > _MAX_PLAIN_TOKENS or not _is_plain(text, are_conditions):
            return None
    return total


@lru_cache(256)
def _tokens(text: str, is_condition: bool) -> int:
    """Estimate the work of compiling, in tokens. Counting stops past the largest limit."""
    count = 1 + len(text) // _CHARS_PER_TOKEN
    tokens = sandbox.lexer.tokeniter(text, None, state="variable" if is_condition else None)
    with suppress(*SYNTAX_ERRORS):
        for _ in islice((t for t in tokens if t[1] != "whitespace"), _MAX_CHECKED_TOKENS):
            count += 1
    return count


@lru_cache(256)
def _syntax_fault(text: str, is_condition: bool) -> str | None:
    try:
        if is_condition:
            _checker.compile_expression(text)
        elif not any(isinstance(node, _COSTLY_TO_COMPILE) for node in walk(parse(text, False))):
            _checker.compile(text)
    except (*SYNTAX_ERRORS, MemoryError) as error:  # Python's parser says that of deep nesting.
        if is_condition:
            return f"{text[:100]!r} is no expression: {error}"
        return f"broken template: {str(error).rstrip('.')}; {LITERAL_BRACES}"
    return None


@lru_cache(256)
def _is_plain(text: str, is_condition: bool) -> bool:
    try:
        return all(map(_is_plain_node, walk(parse(text, is_condition))))
    except SYNTAX_ERRORS:
        return False


def _is_plain_node(node: nodes.Node) -> bool:
    if isinstance(node, nodes.Filter):
        return node.name in _PLAIN_FILTERS
    if isinstance(node, nodes.Test):
        return node.name in _PLAIN_TESTS
    if isinstance(node, nodes.List | nodes.Tuple | nodes.Dict):
        # Around any other item, `[…] ~ ""` would double its backslashes at each level.
        return all(isinstance(item, nodes.Const) for item in node.items)
    return isinstance(node, _PLAIN_NODES)
