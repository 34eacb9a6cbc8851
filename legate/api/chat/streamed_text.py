"""The text of a streamed reply, which cannot be taken back once it is sent."""

from legate.application.protocols.messages import Piece

_RESTART = "\n\n[The text above broke off. Disregard it: the reply starts again.]\n\n"


class StreamedText:
    """Decides what to send of a run's live text. Each model call's text is a paragraph.

    A retry goes on from the failed attempt's text if it repeats that, and else follows a notice.
    """

    def __init__(self) -> None:
        self.sent = ""
        self._paragraph = ""
        self._retried: str | None = None
        """What a retry has written, while it only repeats the paragraph."""

    def add(self, piece: Piece) -> str:
        """Take a piece, and return the text to send."""
        if piece.dropped:
            self._retried = ""
        if not piece.text:
            return ""
        if self._retried is not None:
            self._retried = piece.text if piece.fresh else self._retried + piece.text
            if self._paragraph.startswith(self._retried):
                return ""
            return self._replace(self._retried)
        if piece.fresh:
            return self._begin(piece.text, "\n\n" if self.sent else "")
        return self._extend(piece.text)

    def end(self, answer: str) -> str:
        """Return what is left to send for the text to end with the answer."""
        if self._paragraph.strip() == answer.strip():
            return ""
        return self.add(Piece(answer, True)) if self._retried is None else self._replace(answer)

    def _replace(self, text: str) -> str:
        self._retried = None
        if text.startswith(self._paragraph):
            return self._extend(text.removeprefix(self._paragraph))
        return self._begin(text, _RESTART)

    def _begin(self, text: str, gap: str) -> str:
        self.sent += gap
        self._paragraph = ""
        return gap + self._extend(text)

    def _extend(self, text: str) -> str:
        self.sent += text
        self._paragraph += text
        return text
