"""From a web server's page of links to the names in a folder."""

from __future__ import annotations

import re
from html.parser import HTMLParser
from urllib.parse import unquote, urljoin, urlsplit

_NOT_RELATIVE = re.compile(r"[/?#]|[a-z][a-z0-9+.-]*://|(mailto|javascript|tel):", re.IGNORECASE)
_URL_IN_TEXT = re.compile(r"https?://[^\s<>\"']+")


class _Page(HTMLParser):
    def __init__(self, page: str) -> None:
        super().__init__()
        self.base = ""
        self.links: list[str] = []
        self.urls_in_text: list[str] = []
        self._in_link = False
        self.feed(page)
        self.close()

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        target = (dict(attrs).get("href") or "").strip()
        if target and tag == "a":
            self.links.append(target)
            self._in_link = True
        elif target and tag == "base":
            self.base = target

    def handle_endtag(self, tag: str) -> None:
        self._in_link &= tag != "a"

    def handle_data(self, data: str) -> None:
        if not self._in_link:  # A link's label may be cut short.
            self.urls_in_text += _URL_IN_TEXT.findall(data)


def names_on_page(page: str, found_at: str, folder: str, *, in_text: bool) -> list[str]:
    """Each entry once, escaped as the page has it. `found_at` is `folder` after any redirects."""
    parsed = _Page(page)
    base = urljoin(found_at, parsed.base)
    homes = [_steps(urljoin(home, "."))[:-1] for home in (found_at, folder)]
    names: dict[str, str] = {}  # By their unescaped form.
    for link in sorted(parsed.links + parsed.urls_in_text * in_text):
        try:  # The "./" keeps the start of "part:1" from passing for a scheme.
            url = urljoin(base, link if _NOT_RELATIVE.match(link) else f"./{link}")
            name = _name_below(url, homes)
        except ValueError:  # Not a URL.
            continue
        if name:
            names.setdefault(unquote(name), name)
    return [name for plain, name in names.items() if not _is_reached_otherwise(plain, name, names)]


def _steps(url: str) -> list[str]:
    """The host and each part of the path."""
    parts = urlsplit(url)
    port = "" if parts.port in (None, 80, 443) else parts.port
    return [f"{parts.hostname}:{port}", *map(unquote, parts.path.split("/")[1:])]


def _name_below(url: str, homes: list[list[str]]) -> str:
    steps, parts = _steps(url), urlsplit(url)
    for home in homes:
        if steps[: len(home)] == home:
            name = "/".join(parts.path.split("/")[len(home) :])
            # A folder's query only sorts its page.
            return f"{name}?{parts.query}" if parts.query and name[-1:] not in "/" else name
    return ""


def _is_reached_otherwise(plain: str, name: str, names: dict[str, str]) -> bool:
    """Such as "a?preview" beside "a", or "sub/a" beside "sub/"."""
    if "?" in name and unquote(name.partition("?")[0]) in names:
        return True
    return any(plain[: slash.end()] in names for slash in re.finditer("/(?=.)", plain))
