"""Keep the thoughts that open models write between tags out of a reply's text."""

import re

from legate.models.base import OnText

_OPENINGS = ("<think>", "<thinking>", "<thought>")
_CLOSING = "</think>"
# These models' templates write the opening tag, so that a reply has only the closing one.
_OPENED_BY_TEMPLATE = re.compile(r"\br1\b|qwq|thinking", re.IGNORECASE)
_seen_to_omit_opening: set[str] = set()


class ThinkingFilter:
    """Collects a reply's text, and passes on what is no thought to `on_text`.

    Thoughts come first in a reply, so a tag that is only mentioned later stays. If `model` is
    known to leave out the opening tag, its text is held back until the closing one or the end.
    """

    def __init__(self, model: str, on_text: OnText | None = None) -> None:
        self._model = model
        self._on_text = on_text
        self._holding = model in _seen_to_omit_opening or bool(_OPENED_BY_TEMPLATE.search(model))
        self._pieces: list[str] = []
        self._passed = 0
        self._start = ""
        self._awaited = ""
        self._tail = ""
        self._thought = False
        self._may_close = True

    def write(self, piece: str) -> None:
        """Take the next piece of the reply."""
        if not self._pieces:
            piece = self._after_thoughts(piece)
        if piece:
            self._pieces.append(piece)
            self._look_for_closing(piece, ended=False)
        if not self._holding:
            self._pass_on()

    def release(self) -> None:
        """Stop holding text back, as the server sends thoughts in a field of their own."""
        self._holding = False

    def finish(self) -> str:
        """Pass on what is left, and return the whole text. An unclosed thought is dropped."""
        self._look_for_closing("", ended=True)
        if self._start and not self._awaited:
            self._pieces.append(self._start)
        self._pass_on()
        return "".join(self._pieces)

    def _after_thoughts(self, piece: str) -> str:
        """Return the start of the text proper, or nothing while it may be yet to come."""
        text, self._start = self._start + piece, ""
        while True:
            if self._awaited:
                _, closed, rest = text.partition(self._awaited)
                if not closed:
                    self._start = text[-len(self._awaited) :]
                    return ""
                text, self._awaited = rest, ""
            bare = text.lstrip()
            opening = next((tag for tag in _OPENINGS if bare.startswith(tag)), None)
            if not opening:
                break
            self._end_of_doubt()
            text, self._awaited = bare[len(opening) :], opening.replace("<", "</")
        text = bare if self._thought else text
        if any(tag.startswith(bare) for tag in (*_OPENINGS, _CLOSING)):
            self._start = text if bare != _CLOSING else ""
            self._thought |= bare == _CLOSING
            return ""
        return text

    def _look_for_closing(self, piece: str, *, ended: bool) -> None:
        """Drop the text so far if it ends in a closing tag that nothing opened."""
        recent = self._tail + piece
        self._tail = recent[-len(_CLOSING) :]
        if not (self._may_close and _CLOSING in recent):
            return
        before, _, after = "".join(self._pieces).partition(_CLOSING)
        if not (after or ended):
            return
        self._may_close = False
        if not _is_mention(before, after):
            if before.strip():
                _seen_to_omit_opening.add(self._model)
            self._end_of_doubt()
            self._pieces, self._passed = [], 0
            self.write(after)

    def _end_of_doubt(self) -> None:
        self._thought, self._holding, self._may_close = True, False, False

    def _pass_on(self) -> None:
        fresh, self._passed = self._pieces[self._passed :], len(self._pieces)
        if fresh and self._on_text:
            self._on_text("".join(fresh))


def _is_mention(before: str, after: str) -> bool:
    """True if a closing tag between these texts is in code, JSON, quotes or a sentence."""
    return (
        "<think>" in before
        or before.count("`") % 2 == 1
        or bool(re.match(r'\s*(\{\s*"|\[\s*["{\[]|")', before) and not after.startswith("\n"))
        or bool(re.search(r"""[ "'(]\Z""", before) and re.match(r"""[ "').,]""", after))
    )
