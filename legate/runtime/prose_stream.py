"""Keep a plan or a written call out of a stream of text."""

from collections.abc import Callable

_OPENINGS = ("{", "[{", "```json", "<tool_call>")


class ProseStream:
    """Passes a reply on unless it opens like JSON. A JSON answer is sent when the run ends."""

    def __init__(self, emit: Callable[[str], None]) -> None:
        self._emit = emit
        self._start = ""
        self._is_prose = False

    def write(self, text: str) -> None:
        if self._is_prose:
            self._emit(text)
        elif not self._start.lstrip().startswith(_OPENINGS):
            self._start += text
            start = self._start.lstrip()
            if not any(opening.startswith(start[: len(opening)]) for opening in _OPENINGS):
                self._is_prose = True
                self._emit(self._start)
