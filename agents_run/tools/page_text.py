"""A page's visible text, as Markdown. What is hidden from a person is left out, since that is where injections go.

It runs as a process of its own, which can be killed if a page is built to take long: HTML on stdin, its address and
perhaps its charset as arguments, and the title and the text on stdout.
"""

import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import urljoin, urlsplit

import tinycss2
from bs4 import BeautifulSoup, Tag
from markdownify import MarkdownConverter
from soupsieve import SelectorSyntaxError

_NEVER_TEXT = (
    "title, script, style, noscript, template, svg, canvas, iframe, object, embed, video, audio, img, datalist, "
    "noembed, noframes, rp, input, [hidden], dialog:not([open])"
)
_HIDING_CLASSES = {
    "hidden",
    "hide",
    "d-none",
    "invisible",
    "sr-only",
    "visually-hidden",
    "visuallyhidden",
    "screen-reader-text",
}
"""Stylesheets are not fetched, and these mean the same in nearly all."""
_SHOWN_WHEN_WIDE = re.compile(r"(sm|md|lg|xl):(block|flex|grid|inline|table)|d-(sm|md|lg|xl)-(?!none)")
_ZERO = re.compile(r"[+-]?(0+\.?0*|\.0+)[a-z%]*")
_TINY = re.compile(r"[01](\.\d*)?(px|pt)|0?\.0\d*(r?em)?")
_FAR_OFF = re.compile(r"-\d{3,}(\.\d*)?[a-z%]*")
_UNPRINTED = re.compile(
    "[\u200b\u2060-\u2064\ufeff\u202a-\u202e\u2066-\u2069\U000e0000-\U000e007f\U000e0100-\U000e01ef]"
)
_WHITE = {"white": "#ffffff", "#fff": "#ffffff", "rgb(255,255,255)": "#ffffff", "black": "#000000", "#000": "#000000"}


def visible_text(html: bytes, url: str, charset: str | None = None) -> tuple[str, str]:
    """The title, and the text."""
    page = BeautifulSoup(html, "lxml", from_encoding=charset)
    title = " ".join(page.title.get_text().split()) if page.title else ""
    hidden = [tag for tag in page.find_all(True) if _hides_itself(tag)]
    for selector in [each for style in page.find_all("style") for each in _hiding_selectors(style.get_text())]:
        with suppress(SelectorSyntaxError, NotImplementedError):
            hidden += page.select(selector)
    for tag in [*hidden, *page.select(_NEVER_TEXT)]:
        # Pages hide their whole body until a script has run.
        if tag.name not in ("html", "body"):
            tag.extract()
    for link in page.find_all("a"):
        link.attrs = {"href": address} if (address := _address(url, str(link.get("href", "")))) else {}
    for control in page.find_all(["button", "label", "option", "select", "textarea"]):
        control.insert_after(" ")
    text = MarkdownConverter(heading_style="ATX", escape_underscores=False, escape_asterisks=False).convert_soup(page)
    return _UNPRINTED.sub("", title), re.sub(r"\n\s*\n", "\n\n", _UNPRINTED.sub("", text)).strip()


def _address(base: str, reference: str) -> str | None:
    with suppress(ValueError):
        if (
            reference
            and not reference.startswith("#")
            and urlsplit(whole := urljoin(base, reference)).scheme in ("http", "https")
        ):
            return whole.replace(" ", "%20")
    return None


def _hides_itself(tag: Tag) -> bool:
    classes = list(map(str, tag.get_attribute_list("class")))
    if _HIDING_CLASSES.intersection(classes) and not any(map(_SHOWN_WHEN_WIDE.match, classes)):
        return True
    return tag.has_attr("style") and _hides(str(tag["style"]))


def _hiding_selectors(sheet: Any) -> Iterator[str]:
    for rule in tinycss2.parse_stylesheet(sheet, skip_comments=True, skip_whitespace=True):
        prelude = tinycss2.serialize(getattr(rule, "prelude", [])).strip()
        if rule.type == "qualified-rule" and _hides(rule.content):
            yield prelude
        elif rule.type == "at-rule" and rule.content and _always_applies(rule.lower_at_keyword, prelude):
            yield from _hiding_selectors(rule.content)


def _always_applies(keyword: str, condition: str) -> bool:
    return keyword in ("layer", "supports") or (keyword == "media" and condition in ("all", "screen"))


def _hides(declarations: Any) -> bool:
    parsed = tinycss2.parse_blocks_contents(declarations, skip_comments=True, skip_whitespace=True)
    style = {each.lower_name: _value(each.value) for each in parsed if each.type == "declaration"}

    def has(pattern: re.Pattern[str], *names: str) -> bool:
        return any(pattern.fullmatch(style.get(name, "")) for name in names)

    sizes = ("width", "height", "max-width", "max-height")
    colour, ground = (
        _WHITE.get(each, each)
        for each in (style.get("color", ""), style.get("background-color") or style.get("background", ""))
    )
    return (
        style.get("display") == "none"
        or style.get("visibility") in ("hidden", "collapse")
        or style.get("content-visibility") == "hidden"
        or has(_ZERO, "opacity", "font-size")
        or has(_TINY, "opacity", "font-size")
        or has(_FAR_OFF, "left", "top", "right", "text-indent", "margin-left")
        or (style.get("overflow") in ("hidden", "clip") and (has(_ZERO, *sizes) or has(_TINY, *sizes)))
        or bool(re.match(r"rect\([01]|inset\((50|100)%", style.get("clip") or style.get("clip-path", "")))
        or style.get("transform") == "scale(0)"
        or colour == "transparent"
        or (colour.startswith(("#", "rgb")) and colour == ground)
    )


def _value(tokens: Any) -> str:
    kept = [token for token in tokens if token.type not in ("comment", "whitespace")]
    return (
        "".join(token.value if token.type == "ident" else token.serialize() for token in kept).replace(" ", "").lower()
    )


if __name__ == "__main__":
    sys.setrecursionlimit(10_000)
    sys.stdout.buffer.write("\n".join(visible_text(sys.stdin.buffer.read(), *sys.argv[1:])).encode(errors="replace"))
