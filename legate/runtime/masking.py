"""Keeping known secrets out of the log and out of streamed text."""

from collections.abc import Callable, Iterable

MASK = "[secret]"
_MIN_CHARS = 8  # A shorter value would be found in ordinary text.


class Masker:
    def __init__(self, secrets: Iterable[str | None]) -> None:
        known = {secret for secret in secrets if secret and len(secret) >= _MIN_CHARS}
        self._secrets = sorted(known, key=len, reverse=True)

    def __call__(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, MASK)
        return text

    def unfinished(self, text: str) -> int:
        """How many characters at the end of `text` could be the start of a secret."""
        return max(
            (n for s in self._secrets for n in range(1, len(s)) if text.endswith(s[:n])), default=0
        )


class MaskedStream:
    """Passes text on as it comes, holding back what may turn out to be a secret."""

    def __init__(self, mask: Masker, emit: Callable[[str], None]) -> None:
        self._mask = mask
        self._emit = emit
        self._held = ""

    def write(self, text: str) -> None:
        text = self._mask(self._held + text)
        cut = len(text) - self._mask.unfinished(text)
        self._held = text[cut:]
        if cut:
            self._emit(text[:cut])

    def flush(self) -> None:
        if self._held:
            self._emit(self._held)
        self._held = ""
