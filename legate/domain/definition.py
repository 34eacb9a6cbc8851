"""What an agent is, as data: the keys of a YAML file and of a saved version."""

import difflib
import re
from collections import Counter
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationError, field_validator, model_validator

from legate.domain.errors import ConfigurationError
from legate.domain.limits import Budget, Prices, Safety, Seconds
from legate.domain.values import Frozen, Json, canonical, explain

_NAME = re.compile(r"\w[\w .-]{0,126}(?<! )")

_NESTED: dict[str, type[Frozen]] = {"safety": Safety, "budget": Budget, "prices": Prices}
_Word = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)


class Definition(Frozen):
    """An agent's settings. The defaults are part of the stored format."""

    name: str
    description: str = ""
    instruction: str = ""
    tools: tuple[str, ...] = ()
    model: str | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    planning_strategy: Annotated[Literal["plan", "react"], _Word] = "plan"
    fallback_mode: Annotated[Literal["error", "echo"], _Word] = "error"
    output_type: dict[str, Json] | None = None
    max_iterations: Annotated[int, Field(ge=1)] = 8
    max_replans: Annotated[int, Field(ge=0)] = 2
    max_history_messages: Annotated[int, Field(ge=0)] | None = None
    max_result_chars: Annotated[int, Field(ge=100)] = 20_000
    max_retries: Annotated[int, Field(ge=0)] = 2
    model_timeout: Seconds = 300
    timeout: Seconds | None = None
    approval_timeout: Seconds | None = None
    safety: Safety | None = None
    budget: Budget | None = None
    prices: Prices | None = None

    @classmethod
    def parse(cls, fields: Mapping[str, Any], where: str) -> Self:
        """Check `fields`, or raise a ConfigurationError that names `where` and the key at fault.

        A key without a value has its default.
        """
        for key in fields:
            if key not in cls.model_fields:
                raise ConfigurationError(f"{where}: {unknown('key', key, cls.model_fields)}")
        for key, kind in _NESTED.items():
            inner = fields.get(key)
            for name in inner.keys() - kind.model_fields if isinstance(inner, Mapping) else ():
                known = ", ".join(kind.model_fields)
                raise ConfigurationError(f"{where}: {key} has no key {name!r}; it has {known}")
        given = {key: value for key, value in fields.items() if value is not None}
        try:
            return cls.model_validate(canonical(given, where))
        except ValidationError as error:
            raise ConfigurationError(f"{where}: {explain(error)}") from None

    @field_validator("name")
    @classmethod
    def _check_name(cls, name: str) -> str:
        if not _NAME.fullmatch(name):
            raise ValueError("use 1 to 127 letters, digits, '_', and after the first '-', '.', ' '")
        return name

    @field_validator("tools", mode="before")
    @classmethod
    def _check_list(cls, tools: object) -> object:
        if not isinstance(tools, list | tuple):
            raise ValueError("give a list of names, such as [calculator, echo]")
        return tools

    @field_validator("tools")
    @classmethod
    def _check_tools(cls, tools: tuple[str, ...]) -> tuple[str, ...]:
        for name, count in Counter(tools).items():
            if count > 1:
                raise ValueError(f"two tools are named {name!r}")
        return tools

    @model_validator(mode="after")
    def _check_safety(self) -> Self:
        """A misspelt name in a deny list would forbid nothing."""
        for name in (*(self.safety.allow or ()), *self.safety.deny) if self.safety else ():
            if "*" not in name and name not in self.tools:
                raise ValueError(f"safety: {unknown('tool', name, self.tools)}")
        return self


def unknown(kind: str, name: object, known: Any) -> str:
    """Say that nothing of this kind has the name, and suggest what was meant."""
    names = sorted(known)
    if close := difflib.get_close_matches(str(name).strip().lower(), names, n=1):
        return f"unknown {kind} {name!r}; did you mean {close[0]!r}?"
    listed = ", ".join(names[:20]) + (", ..." if len(names) > 20 else "")
    return f"unknown {kind} {name!r}; " + (f"there are: {listed}" if names else "there are none")
