"""Arrays, tables and database rows as plain values. Their libraries are never imported."""

import sys
from collections import deque
from collections.abc import Iterable, Iterator, ValuesView
from datetime import datetime, timedelta
from typing import Any

_CHUNK = 4096
_DECIMALS = {"ns": 9, "ps": 12, "fs": 15, "as": 18}


class Items:
    """A list whose items are made as they are read, so that a limit stops a huge one early."""

    def __init__(self, count: int, items: Iterable[Any]) -> None:
        self._count = count
        self._items = items

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items)


def is_missing(value: object) -> bool:
    """True for pandas' `NA` and `NaT`, and numpy's `masked`."""
    return type(value).__name__ in ("NAType", "NaTType", "MaskedConstant")


def with_nanoseconds(value: Any) -> object:
    """The exact form of a pandas time or duration that has nanoseconds, and otherwise None."""
    if isinstance(value, timedelta) and getattr(value, "nanoseconds", None):
        return _duration(value.to_timedelta64())  # type: ignore[attr-defined]
    if isinstance(value, datetime) and getattr(value, "nanosecond", None):
        return value.isoformat()
    return None


def changed_rows(cursor: Any) -> int | None:
    """Count the rows that a cursor's statement changed. None if it has rows, or is no cursor."""
    has_none = getattr(cursor, "returns_rows", True) is False
    has_none = has_none or getattr(cursor, "description", ()) is None
    return getattr(cursor, "rowcount", None) if has_none else None


def plain_form(value: Any) -> object:
    """Return a value in simpler types, or the value itself if it is of no known kind."""
    kind = type(value)
    libraries = {base.__module__.partition(".")[0] for base in kind.__mro__}
    if "numpy" in libraries and hasattr(kind, "tolist"):
        return _numpy_array(value) if value.ndim else _numpy_scalar(value)
    if kind.__name__.lower().endswith("dtype") and libraries & {"numpy", "pandas"}:
        return str(value)
    if "pandas" in libraries:
        return _pandas(value)
    if hasattr(kind, "iter_rows") and "polars" in libraries:
        return Items(len(value), value.iter_rows(named=True))
    if hasattr(kind, "to_batches") and hasattr(kind, "column_names"):  # Arrow's table
        rows = (row for batch in value.to_batches(_CHUNK) for row in batch.to_pylist())
        return Items(len(value), rows)
    if hasattr(kind, "_mapping") and hasattr(kind, "_fields"):  # SQLAlchemy's row
        return _row(value._fields, value)
    if hasattr(kind, "keys") and libraries & {"sqlite3", "asyncpg"}:
        return _row(value.keys(), value)
    if hasattr(kind, "__attrs_attrs__"):
        return {field.name: getattr(value, field.name) for field in kind.__attrs_attrs__}
    if isinstance(value, range):
        return Items(len(value[: sys.maxsize]), value)  # `len` fails for a longer one.
    if isinstance(value, deque | ValuesView):
        return Items(len(value), value)
    for method in ("to_pylist", "as_py", "to_list", "tolist"):
        if hasattr(kind, method):
            return getattr(value, method)()
    return value


def _row(names: Iterable[Any], cells: Iterable[Any]) -> dict[Any, Any]:
    """Pair columns with cells. A name that repeats, as after a join, gets a number."""
    row: dict[Any, Any] = {}
    for name, cell in zip(names, cells, strict=True):
        key, number = name, 1
        while key in row:
            number += 1
            key = f"{name}_{number}"
        row[key] = cell
    return row


def _numpy_array(array: Any) -> Items:
    # `tolist` is quick, but makes integers of some dates, and adds digits to short floats.
    if array.ndim == 1 and (array.dtype.kind in "biu" or array.dtype == "float64"):
        chunks = (array[at : at + _CHUNK].tolist() for at in range(0, len(array), _CHUNK))
        return Items(len(array), (item for chunk in chunks for item in chunk))
    is_matrix = hasattr(array, "getA")  # Its rows would have two dimensions again.
    return Items(len(array), array.getA() if is_matrix else array)


def _numpy_scalar(value: Any) -> object:
    if hasattr(value, "__len__") and not value.dtype.names and value.dtype.kind != "V":
        return value[()]  # An array of no dimensions.
    if value.dtype.names:
        return {name: value[name] for name in value.dtype.names}
    match value.dtype.kind:
        case "f":
            return float(str(value))
        case "c":
            return complex(value)
        case "M":
            return None if str(value) == "NaT" else str(value)
        case "m":
            return _duration(value)
    return value.item()


def _duration(value: Any) -> object:
    """A `timedelta`, or ISO 8601 text if that would lose a part of a microsecond."""
    decimals = _DECIMALS.get(value.dtype.name[-3:-1])
    if decimals and (count := value.item()) and count % 10 ** (decimals - 6):
        seconds, part = divmod(abs(count), 10**decimals)
        sign = "-" if count < 0 else ""
        return f"{sign}PT{seconds}.{part:0{decimals}}S"
    return value.astype("timedelta64[us]").item()


def _pandas(value: Any) -> object:
    kind = type(value)
    if hasattr(kind, "itertuples"):
        return _data_frame(value)
    if hasattr(kind, "to_frame") and hasattr(kind, "items"):
        return _series(value)
    if hasattr(kind, "tolist"):
        return Items(len(value), map(_cell, value))
    return str(value) if kind.__name__ in ("Period", "Interval") else value


def _data_frame(frame: Any) -> Items:
    """List a table's rows as objects, which begin with the index unless that only counts them."""
    index = frame.index
    labels = [] if _only_counts(index) else ["index" if n is None else n for n in index.names]
    names = [*labels, *frame.columns]
    columns = [index.get_level_values(level) for level in range(len(labels))]
    columns += [column for _, column in frame.items()]
    rows = (_row(names, map(_cell, cells)) for cells in zip(*columns, strict=True))
    return Items(len(frame), rows)


def _series(series: Any) -> object:
    if _only_counts(series.index):
        return Items(len(series), map(_cell, series))
    if series.index.nlevels == 1 and series.index.is_unique:
        return {label: _cell(cell) for label, cell in series.items()}
    return _data_frame(series.to_frame("value" if series.name is None else series.name))


def _only_counts(index: Any) -> bool:
    is_numbered = list(index.names) == [None] and index.dtype.kind == "i"
    return is_numbered and all(label == number for number, label in enumerate(index))


def _cell(cell: object) -> object:
    """In pandas, NaN marks a missing value, also in a column of text."""
    return None if isinstance(cell, float) and cell != cell else cell
