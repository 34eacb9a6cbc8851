"""The types of an agent's options, as a type checker sees them in users' programs."""

from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator, Mapping
from contextlib import _AsyncGeneratorContextManager, _GeneratorContextManager
from typing import Any, Protocol, TypeAlias, _SpecialForm

from typing_extensions import TypeAliasType, TypeVar

from legate.domain.messages import Reply, Request
from legate.tools.context import ToolContext

Output = TypeVar("Output", default=Any)
Deps = TypeVar("Deps", default=Any)
T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class _Union(Protocol[T_co]):
    """Matches `A | B` as Any. Without it, mypy would take the answer for an `A`."""

    @property
    def __args__(self) -> tuple[T_co, ...]: ...


OutputType: TypeAlias = (
    "type[T] | _Union[T] | _SpecialForm | TypeAliasType | Mapping[str, Any] | None"
)

# Only in a recursive union does mypy prefer `Iterator[T]` to the bare `T`, which fits as well.
_Provided: TypeAlias = """(
    T | Coroutine[Any, Any, _Provided[T]] | Iterator[T] | AsyncIterator[T]
    | _GeneratorContextManager[T] | _AsyncGeneratorContextManager[T]
)"""
DepsFactory: TypeAlias = "Callable[[ToolContext[Any]], _Provided[T]]"

_Returned: TypeAlias = T | Awaitable[T | None] | None

BeforeAgent: TypeAlias = Callable[[ToolContext[T]], object]
AfterAgent: TypeAlias = Callable[[ToolContext[T], Any], object]
BeforeModel: TypeAlias = Callable[[Request, ToolContext[T]], _Returned[str | Request | Reply]]
AfterModel: TypeAlias = Callable[[Reply, ToolContext[T]], _Returned[str | Reply]]
BeforeTool: TypeAlias = Callable[[Any, dict[str, Any], ToolContext[T]], object]
AfterTool: TypeAlias = Callable[[Any, dict[str, Any], ToolContext[T], Any], object]
