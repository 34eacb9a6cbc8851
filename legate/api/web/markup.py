"""Render recorded text as safe HTML. No other module turns such text into markup."""

import re
from collections.abc import Sequence
from functools import cache

from markdown_it import MarkdownIt
from markdown_it.renderer import RendererHTML
from markdown_it.token import Token
from markupsafe import Markup, escape

from legate.formatting.text import safe
from legate.formatting.word_diff import aligned_parts

_MAX_MARKDOWN_CHARS = 50_000  # Some inputs take the parser quadratic time.
_LINK = re.compile(r"https?://|mailto:", re.I)


def markdown(text: str) -> Markup:
    """Render Markdown. HTML stays text, an image becomes a link, and local links are dropped."""
    if len(text) > _MAX_MARKDOWN_CHARS:
        return Markup('<p class="plain">{}</p>').format(safe(text))
    return Markup(safe(_parser().render(safe(text))))  # An entity may spell a control.


def web_link(url: str | None) -> str | None:
    return url if url and _LINK.match(url) else None


def marked(old: str, new: str) -> tuple[Markup, Markup]:
    """Both texts, with the words that differ marked."""
    if not (parts := aligned_parts(old, new)):
        return escape(safe(old)), escape(safe(new))

    def side(number: int, tag: str) -> Markup:
        changed = Markup(f"<{tag}>{{}}</{tag}>").format
        texts = ((safe(part[number]), part[0] == part[1]) for part in parts if part[number])
        return Markup().join(text if same else changed(text) for text, same in texts)

    return side(0, "del"), side(1, "ins")


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return bool(web_link(url))


@cache
def _parser() -> MarkdownIt:
    parser = _Parser("commonmark", {"html": False, "breaks": True})
    parser.enable(["table", "strikethrough"])
    rules = {"image": _image, "link_open": _link, "th_open": _cell, "td_open": _cell}
    for name, rule in rules.items():
        parser.add_render_rule(name, rule)
    return parser


def _link(_: RendererHTML, tokens: Sequence[Token], index: int, *rest: object) -> str:
    return _opening(tokens[index].attrs["href"])


def _image(_: RendererHTML, tokens: Sequence[Token], index: int, *rest: object) -> str:
    image = tokens[index]
    return f"{_opening(image.attrs['src'])}image: {escape(image.content or image.attrs['src'])}</a>"


def _opening(url: object) -> str:
    """A link's opening tag. Its title shows the real target."""
    if not url:
        return "<a>"
    return f'<a href="{escape(url)}" title="{escape(url)}" rel="noreferrer" target="_blank">'


def _cell(_: RendererHTML, tokens: Sequence[Token], index: int, *rest: object) -> str:
    """Align a table cell by a class, as the content security policy refuses `style`."""
    side = str(tokens[index].attrs.get("style", "")).removeprefix("text-align:")
    return f'<{tokens[index].tag} class="{side}">'
