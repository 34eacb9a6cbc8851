"""Cutting a file into the passages that a search gives."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from legate.knowledge.outlines import Symbol

_MAX_CHARS = 1500
_HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|_")
_LETTERS = re.compile(r"[A-Za-z0-9]+")
_UNSPACED = re.compile("[\u3040-\u30ff\u3400-\u9fff]")  # Chinese and Japanese.


class Chunk(NamedTuple):
    start: int
    end: int
    symbol: str
    text: str


def chunks_of(text: str, symbols: Sequence[Symbol]) -> Iterator[Chunk]:
    """Split a text into passages that stay within one symbol. `symbols` are outermost first."""
    lines = text.split("\n")
    owners = [""] * len(lines)
    for symbol in symbols:
        owners[symbol.start - 1 : symbol.end] = [symbol.name] * (symbol.end - symbol.start + 1)
    for owner, numbers in groupby(range(len(lines)), owners.__getitem__):
        taken: list[int] = []
        size = 0
        for number in numbers:
            line = lines[number]
            if size + len(line) > _MAX_CHARS or (not line.strip() and size > _MAX_CHARS * 2 // 3):
                yield from _chunks(lines, taken, owner)
                taken, size = [], 0
            taken.append(number)
            size += len(line) + 1
        yield from _chunks(lines, taken, owner)


def words(text: str) -> str:
    """Split identifiers into words, as in `GZip Decoder` and `follow redirects`."""
    return _UNSPACED.sub(r" \g<0> ", _HUMP.sub(" ", text))


def terms(text: str) -> str:
    """Return the search terms: words, and whole identifiers, so that `github` finds `GitHub`."""
    text = unicodedata.normalize("NFC", text)
    whole = (word for word in _LETTERS.findall(text) if _HUMP.search(word))
    return " ".join([words(text), *whole])


def _chunks(lines: list[str], numbers: list[int], symbol: str) -> Iterator[Chunk]:
    """Yield these lines as one chunk, or as several if a single line is too long."""
    if filled := [number for number in numbers if lines[number].strip()]:
        text = "\n".join(lines[filled[0] : filled[-1] + 1])
        for offset in range(0, len(text), _MAX_CHARS):
            yield Chunk(filled[0] + 1, filled[-1] + 1, symbol, text[offset : offset + _MAX_CHARS])
