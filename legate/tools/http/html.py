"""Extract the title and the visible text of a web page."""

import re
from html.parser import HTMLParser

_UNSEEN = ("script", "style", "noscript", "template", "svg", "iframe", "title")
_BLOCKS = {
    *("address", "article", "aside", "blockquote", "br", "caption", "dd", "details", "div", "dt"),
    *("figcaption", "footer", "form", "h1", "h2", "h3", "h4", "h5", "h6", "header", "hr", "li"),
    *("main", "nav", "ol", "option", "p", "pre", "section", "summary", "table", "tr", "ul"),
}


def guess_charset(data: bytes, cut: bool) -> str | None:
    """Detect a page's encoding. If it was `cut`, its last word is ignored as possibly broken."""
    from charset_normalizer import from_bytes

    best = from_bytes(data[: data.rfind(b" ")] if cut else data).best()
    return best.encoding if best else None


def title_and_text(html: str) -> tuple[str, str]:
    reader = _Reader()
    # The newline flushes the last text. `close` would too, but is quadratic on broken markup.
    reader.feed(html.replace("<![", "<!") + "\n")  # Some Pythons raise at an unknown `<![`.
    lines = (line.rstrip() for line in "".join(reader.text).splitlines())
    return " ".join("".join(reader.title).split()), "\n".join(filter(None, lines))


class _Reader(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.title: list[str] = []
        self.text = ["\n"]
        self._unseen: list[str] = []
        self._verbatim = False

    def handle_starttag(self, tag: str, attrs: object) -> None:
        if tag in _UNSEEN:
            self._unseen.append(tag)
        self._mark(tag, opens=True)

    def handle_endtag(self, tag: str) -> None:
        if self._unseen[-1:] == [tag]:
            self._unseen.pop()
        self._mark(tag, opens=False)

    def handle_data(self, data: str) -> None:
        if self._unseen == ["title"]:
            self.title.append(data)
        elif not self._unseen:
            if not self._verbatim:
                data = re.sub(r"\s+", " ", data)
                data = data.lstrip() if self.text[-1][-1].isspace() else data
            if data:
                self.text.append(data)

    def _mark(self, tag: str, opens: bool) -> None:
        if tag == "pre":
            self._verbatim = opens
        if tag in _BLOCKS:
            self.text.append("\n")
        elif tag in ("td", "th"):
            self.handle_data(" ")
