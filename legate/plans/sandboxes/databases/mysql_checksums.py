"""SQL with which a MySQL server sums up rows, so that only those that changed are fetched."""

from collections.abc import Sequence

from legate.plans.sandboxes.databases.changes import Column, Table

_BUCKETS = 16_384


def _joined(columns: Sequence[Column]) -> str:
    """SQL for a short text that depends on every value, and on which of them are null."""
    each = (f"coalesce(crc32({column.read}), '')" for column in columns)
    return f"concat_ws(',', {', '.join(each)})"


def checksum_of(columns: Sequence[Column]) -> str:
    """SQL for a row's number. With a CRC, like changes of two rows could cancel in a sum."""
    return f"CAST(conv(left(sha2({_joined(columns)}, 256), 15), 16, 10) AS UNSIGNED)"


def bucket_of(table: Table) -> str:
    """SQL for the number of the group that a row is summed in."""
    return (
        f"crc32({_joined([table.columns[n] for n in table.key] or table.columns)}) MOD {_BUCKETS}"
    )
