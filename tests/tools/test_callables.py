"""Each kind of callable works as a tool, or is refused where it is defined."""

import asyncio
import functools
import itertools
import math
import sqlite3
from dataclasses import dataclass, field
from functools import partial
from types import SimpleNamespace

import pytest
import sqlalchemy
from pydantic import BaseModel, Field

from legate import ConfigurationError, Tool, ToolContext, tool
from legate.testing import call
from legate.tools.tool import parameters_of, spec_of
from tests.kit import scripted
from tests.tools.calling import outcome, properties, result

KEY = "made-up-key-0001"


def orders(tenant: str, key: str, limit: int = 1):
    """List orders."""
    return [tenant, key == KEY, limit]


async def orders_async(tenant: str, key: str, limit: int = 1):
    """List orders."""
    return orders(tenant, key, limit)


def open_orders(tenant: str, limit: int = 1, **options):
    """List orders."""
    return orders(tenant, options["key"], limit)


def passing_on(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


class Shop:
    def orders(self, tenant: str, key: str, limit: int = 1):
        """List orders."""
        return orders(tenant, key, limit)

    north = functools.partialmethod(orders, "north", key=KEY)


PARTIALS = {
    "keywords": partial(orders, tenant="north", key=KEY),
    "positions": partial(orders, "north", KEY),
    "nested": partial(passing_on(partial(orders, "north")), key=KEY),
    "async": partial(orders_async, "north", key=KEY),
    "with **options": partial(open_orders, "north", key=KEY),
    "updated": functools.update_wrapper(partial(orders, "north", key=KEY), orders),
    "of a method": partial(Shop().orders, "north", key=KEY),
    "partialmethod": Shop().north,
}


@pytest.mark.parametrize("function", PARTIALS.values(), ids=PARTIALS)
def test_what_a_partial_binds_is_hidden_and_fixed(app, function):
    made = tool(function)
    assert ("orders" in made.name, made.description) == (True, "List orders.")
    assert properties(function) == {"limit": {"default": 1, "type": "integer"}}
    assert result(app, made, limit="2") == ["north", True, 2]
    assert KEY not in str([event.data for event in app.sessions.events("last")])
    for name in ("tenant", "key"):
        refused = outcome(app, made, **{name: "south"})
        assert refused["status"] == "refused"
        assert refused["error"] == f"{name}: Extra inputs are not permitted"


def test_a_bound_parameter_may_have_any_type(app):
    def count(db: sqlite3.Connection, later: "NotDefined", table: str):  # noqa: F821
        return [db, later, table]

    assert result(app, partial(count, 1, 2), table="t") == [1, 2, "t"]


@pytest.mark.parametrize(
    ("rule", "seen"),
    [
        (lambda amount, tenant: [amount, tenant], [500, "north"]),
        (lambda tenant: tenant, "north"),
        (lambda given: given, {"tenant": "north", "amount": 500, "to": "ada"}),
    ],
)
def test_a_rule_sees_bound_positional_and_default_arguments_by_name(rule, seen):
    def pay(tenant: str, amount: int, /, to: str = "ada"): ...

    args, kwargs = parameters_of(tool(partial(pay, "north"))).bind_rule(rule, {"amount": "500"})
    assert rule(*args, **kwargs) == seen


@pytest.mark.parametrize(("tenant", "status"), [("north", "suspended"), ("south", "success")])
def test_a_rule_decides_by_a_bound_value_that_is_not_recorded(app, tenant, status):
    made = tool(partial(orders, tenant, KEY), approval=lambda tenant: tenant == "north")
    agent, _ = scripted(app, [call("orders"), "ok"], tools=[made], strategy="react")
    assert agent.ask("go").status == status
    assert KEY not in str([event.data for event in app.sessions.events("last")])


class Doubler:
    """Double it."""

    def __call__(self, n: int):
        return n * 2

    def method(self, n: int):
        """Double it."""
        return n * 2

    @classmethod
    def of_class(cls, n: int):
        """Double it."""
        return n * 2

    @staticmethod
    def static(n: int):
        """Double it."""
        return n * 2


@dataclass
class AsyncDoubler:
    key: str = KEY

    async def __call__(self, n: int):
        """Double it."""
        return n * 2


def double(n: int):
    """Double it."""
    return n * 2


def positional(n: int, by: int = 2, /):
    """Double it."""
    return n * by


def injecting(function):
    @functools.wraps(function)
    def wrapper(n):
        return function(2, n)

    return wrapper


@injecting
def injected(by: int, n: int):
    """Double it."""
    return n * by


DOUBLERS = {
    "instance": (Doubler(), "Doubler"),
    "async instance": (AsyncDoubler(), "AsyncDoubler"),
    "method": (Doubler().method, "method"),
    "classmethod": (Doubler.of_class, "of_class"),
    "staticmethod": (vars(Doubler)["static"], "static"),
    "decorated": (passing_on(double), "double"),
    "decorated with *args": (functools.wraps(double)(lambda *args: double(*args)), "double"),
    "injected": (injected, "injected"),
    "cached": (functools.lru_cache(double), "double"),
    "singledispatch": (functools.singledispatch(double), "double"),
    "positional": (positional, "positional"),
}


@pytest.mark.parametrize(("function", "name"), DOUBLERS.values(), ids=DOUBLERS)
def test_a_callable_gives_its_name_description_and_types(app, function, name):
    made = tool(function)
    assert (made.name, spec_of(made).description, made.run) == (name, "Double it.", function)
    assert result(app, made, n="4") == 8


def test_the_error_names_a_decorator_that_supplies_an_argument_unseen(app):
    hidden = functools.wraps(double)(lambda *args, **kwargs: double(2, *args, **kwargs))
    assert "'n'; if a decorator supplies that argument" in outcome(app, hidden, n=1)["error"]


def test_a_built_in_function_and_a_lambda_are_tools(app):
    assert result(app, math.sqrt, x=9) == 3
    assert result(app, tool(lambda text: text.upper(), name="shout"), text="a") == "A"


def test_a_context_may_be_positional_only(app):
    def who(context: ToolContext, n: int, /):
        return [context.agent, n]

    assert result(app, who, n=1) == ["a", 1]


@dataclass
class Note:
    text: str
    tags: list[str] = field(default_factory=list)


class Memo(BaseModel):
    text: str
    tags: list[str] = Field(default_factory=list)


@pytest.mark.parametrize("kind", [Note, Memo])
def test_a_class_of_data_is_a_tool_that_gives_an_instance(app, kind):
    assert result(app, kind, text="hi") == {"text": "hi", "tags": []}
    assert tool(kind).description == ""


def counts(n: int):
    yield from range(n)
    return "done"


async def counts_async(n: int):
    for number in range(n):
        await asyncio.sleep(0)
        yield number
    yield "done"


async def returns_an_iterator(n: int):
    return counts(n)


@pytest.mark.parametrize("function", [counts, counts_async, returns_an_iterator])
def test_a_generator_gives_a_list(app, function):
    assert result(app, function, n=2) == [0, 1, "done"]


def test_a_cursor_is_read_in_the_thread_that_made_it(app):
    def query():
        connection = sqlite3.connect(":memory:")
        connection.row_factory = sqlite3.Row
        return connection.execute("select 1 as n")

    assert result(app, query) == [{"n": 1}]


def test_the_cursor_of_a_write_gives_its_count_of_rows(app):
    def with_sqlite():
        connection = sqlite3.connect(":memory:")
        connection.execute("create table t (n)")
        return connection.execute("insert into t values (1), (2)")

    def with_sqlalchemy():
        with sqlalchemy.create_engine("sqlite://").begin() as connection:
            connection.exec_driver_sql("create table t (n)")
            return connection.exec_driver_sql("insert into t values (1), (2)")

    assert result(app, with_sqlite) == result(app, with_sqlalchemy) == {"rowcount": 2}


@pytest.mark.parametrize("is_async", [False, True])
def test_an_endless_generator_is_closed_at_the_size_limit(app, is_async):
    closed = []

    def endless():
        try:
            yield from itertools.repeat("x" * 2**20)
        finally:
            closed.append(True)

    async def endless_async():
        try:
            while True:
                yield "x" * 2**20
        finally:
            closed.append(True)

    failed = outcome(app, endless_async if is_async else endless)
    assert failed["error"].startswith("the function ran, but what it yields is larger than 16 MB")
    assert closed == [True]


def test_an_async_generator_that_never_waits_is_timed_out(app):
    @tool(timeout=0.01, effect="read")
    async def endless():
        while True:
            yield 0

    assert outcome(app, endless)["error_class"] == "ToolTimeoutError"


class Forwarding:
    inputs = {"n": {"type": "integer"}}

    def __call__(self, *args, **kwargs): ...

    def forward(self, n: int): ...


def tagged(tags: list[str] | None): ...


def of_kind(kind: type[int]): ...


class Dispatching:
    @functools.singledispatchmethod
    def double(self, n: int): ...


REFUSED = {
    "class as argument": (of_kind, "a model gives 'kind' as JSON, so change its type"),
    "singledispatchmethod": (Dispatching().double, "singledispatchmethod .* wrap it in a function"),
    "unbound method": (Shop.orders, r"cannot give 'self'; .* tool\(shop.refund\)"),
    "classmethod object": (vars(Doubler)["of_class"], "take the method from its class"),
    "class": (Doubler, "give an instance"),
    "callable dataclass": (AsyncDoubler, "give an instance"),
    "without wraps": (lambda *args, **kwargs: 0, "use functools.wraps"),
    "no signature": (max, "wrap it in a function"),
    "cached coroutine": (functools.cache(orders_async), "runs only once"),
    "cached generator": (functools.cache(counts), "runs only once"),
    "cached list": (functools.cache(tagged), "cannot hash 'tags'"),
    "misspelt partial": (partial(orders, kee=KEY), "do not fit its function: .*'kee'"),
    "partial of a tool": (partial(tool(orders), key=KEY), "give its `.run`, and its options"),
    "foreign": (SimpleNamespace(args_schema={}, func=double, key=KEY), "give its `.func`"),
    "foreign callable": (Forwarding(), "give its `.forward`"),
    "foreign schema": (SimpleNamespace(params_json_schema={}), "Tool.from_schema"),
    "object": (Shop(), "of type Shop; give one of its methods"),
}


@pytest.mark.parametrize(("given", "cure"), REFUSED.values(), ids=REFUSED)
def test_what_cannot_work_is_refused_with_the_cure(given, cure):
    with pytest.raises(ConfigurationError, match=cure) as refusal:
        tool(given)
    assert KEY not in str(refusal.value)


@pytest.mark.parametrize("handler", [lambda: 0, lambda text, count: 0])
def test_a_handler_that_cannot_take_one_dict_is_refused(handler):
    with pytest.raises(ConfigurationError, match="takes the arguments as one dict"):
        Tool.from_schema("t", "", {}, handler)
