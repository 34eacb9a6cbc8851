"""The stored form of arrays, tables and database rows."""

import sqlite3
from collections import deque, namedtuple
from datetime import datetime, timedelta

import numpy as np
import pytest
import sqlalchemy

from legate import SerializationError
from legate.domain.values import canonical, to_json

JOINED = "select 1 as id, 'a' as name, 2 as id"


@pytest.mark.parametrize(
    ("value", "form"),
    [
        ({np.int64(1): np.bool_(True)}, {"1": True}),
        (np.float32(0.1), 0.1),
        (np.longdouble(1.5), 1.5),
        (np.array(3), 3),
        (np.arange(4).reshape(2, 2), [[0, 1], [2, 3]]),
        (np.arange(5000), list(range(5000))),
        (np.array([1.5, np.nan]), [1.5, "NaN"]),
        (np.array(["a", None], dtype=object), ["a", None]),
        (np.array(["2030-01-02", "NaT"], dtype="M8[ns]"), ["2030-01-02T00:00:00.000000000", None]),
        (np.timedelta64(5, "s"), "PT5S"),
        (np.timedelta64(5, "ns"), "PT0.000000005S"),
        (np.timedelta64(-1_000_000_005, "ns"), "-PT1.000000005S"),
        (np.array([60 * 10**9, "NaT"], dtype="m8[ns]"), ["PT1M", None]),
        (np.ma.array([1, 2], mask=[0, 1]), [1, None]),
        (np.array([(1, 0.5)], dtype=[("n", "i4"), ("x", "f4")]), [{"n": 1, "x": 0.5}]),
        (np.dtype("i4"), "int32"),
        (range(2), [0, 1]),
        ({"a": 1}.values(), [1]),
        (deque([np.int8(1)]), [1]),
        (namedtuple("Pair", "a b")(1, 2), [1, 2]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_each_kind_of_value_has_its_form(value, form):
    assert to_json(canonical(value)) == to_json(form)


def test_a_row_keeps_every_column():
    plain = sqlite3.connect(":memory:")
    plain.row_factory = sqlite3.Row
    with sqlalchemy.create_engine("sqlite://").connect() as connection:
        rows = [plain.execute(JOINED).fetchone(), connection.exec_driver_sql(JOINED).one()]
    assert canonical(rows) == [{"id": 1, "name": "a", "id_2": 2}] * 2


@pytest.mark.parametrize("value", [np.broadcast_to(0, (10**12,)), range(10**30)], ids=type)
def test_a_huge_value_is_refused_before_it_is_read(value):
    with pytest.raises(SerializationError, match="larger than 16 MB"):
        canonical(value)


def test_text_in_an_array_is_masked():
    assert canonical(np.array(["a"]), mask=str.upper) == ["A"]


def test_an_iterator_inside_a_value_is_refused_with_the_cure():
    with pytest.raises(SerializationError, match="make a list of it"):
        canonical({"rows": iter([1])})


class Index(list):
    """With the classes below, as much of pandas as is used."""

    nlevels = 1

    def __init__(self, labels, name=None):
        super().__init__(labels)
        self.names, self.dtype = [name], np.array(labels).dtype
        self.is_unique = len(set(labels)) == len(labels)

    def get_level_values(self, _):
        return self


class DataFrame:
    __module__ = "pandas"
    itertuples = None

    def __init__(self, index, **columns):
        self.index, self.columns, self.items = index, list(columns), columns.items

    def __len__(self):
        return len(self.index)


class Series:
    __module__ = "pandas"
    name = None

    def __init__(self, index, *cells):
        self.index, self.cells = index, cells

    def __len__(self):
        return len(self.cells)

    def __iter__(self):
        return iter(self.cells)

    def items(self):
        return zip(self.index, self.cells, strict=True)

    def to_frame(self, name):
        return DataFrame(self.index, **{name: self.cells})


class NaTType(datetime): ...


class PolarsFrame:
    __module__ = "polars.dataframe.frame"

    def __len__(self):
        return 1

    def iter_rows(self, named):
        yield {"n": 1} if named else (1,)


@pytest.mark.parametrize(
    ("table", "form"),
    [
        (DataFrame(Index([0, 1]), x=[np.nan, NaTType(1, 1, 1)]), [{"x": None}, {"x": None}]),
        (DataFrame(Index([7]), x=[1]), [{"index": 7, "x": 1}]),
        (DataFrame(Index([0], "year"), x=[1]), [{"year": 0, "x": 1}]),
        (Series(Index([0, 1]), 5, np.nan), [5, None]),
        (Series(Index(["a", "b"]), 5, 6), {"a": 5, "b": 6}),
        (Series(Index(["a", "a"], "k"), 5, 6), [{"k": "a", "value": 5}, {"k": "a", "value": 6}]),
        (PolarsFrame(), [{"n": 1}]),
    ],
)
def test_a_table_keeps_its_rows_and_an_index_that_means_something(table, form):
    assert canonical(table) == form


def test_pandas_times_keep_their_nanoseconds():
    class Timedelta(timedelta):
        nanoseconds = 5

        def to_timedelta64(self):
            return np.timedelta64(5, "ns")

    class Timestamp(datetime):
        nanosecond = 5

        def isoformat(self):
            return moment

    moment = "2030-01-02T00:00:00.000000005"
    assert canonical([Timedelta(), Timestamp(2030, 1, 2)]) == ["PT0.000000005S", moment]
