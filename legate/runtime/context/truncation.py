"""A long result as a model sees it. The log keeps the whole."""

from itertools import islice

from legate.domain.values import Json, as_text, read_json

_CHARS_AN_ITEM = 10


def shorten(text: str, limit: int) -> str | None:
    """`text` in at most `limit` characters, or None if it fits. JSON keeps its structure."""
    if len(text) <= limit:
        return None
    value = read_json(text) if text.lstrip()[:1] in ("{", "[") else None
    if value is not None:
        # Halving would give away up to half of the room, so the steps are smaller.
        room = limit
        while room:
            if len(shorter := as_text(_prune(value, room))) <= limit:
                return shorter
            room = room * 3 // 4
    return _cut(text, limit - len(_cut(text, 0)))


def _cut(text: str, keep: int) -> str:
    return f"{text[:keep]}… [{len(text) - keep} more characters]"


def _prune(value: Json, room: int) -> Json:
    """Keep `room` characters of each string, and items in proportion. Fields go last."""
    if isinstance(value, str):
        return min(value, _cut(value, max(room, 40)), key=len)
    items = max(room // _CHARS_AN_ITEM, 1)
    if isinstance(value, list):
        rest = [f"… [{len(value) - items} more items]"] if len(value) > items else []
        return [_prune(item, room) for item in value[:items]] + rest
    if isinstance(value, dict):
        fields = max(room, 1)
        kept = {key: _prune(item, room) for key, item in islice(value.items(), fields)}
        return kept | ({"…": f"[{len(value) - fields} more fields]"} if len(value) > fields else {})
    return value
