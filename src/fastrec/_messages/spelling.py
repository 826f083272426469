"""Finds the keys that a misspelt one could have meant."""

from __future__ import annotations

import functools
import heapq
import itertools
import re
from collections.abc import Iterable

from fastrec._base.text import listing, quote

_LONGEST_COMPARED = 1000
_MOST_COMPARED = 50


def nearest_keys(key: str, keys: Iterable[str]) -> str:
    """A sentence about the keys that could have been meant."""
    import difflib

    by_folded = {other.casefold(): other for other in keys if other != key}
    if not by_folded:
        return "No other features were found."
    if by_folded.get((last := key.rpartition("/")[2]).casefold()) == last:
        return (
            f"Did you mean {quote(last, 80)}? In a nested schema a spec reads its whole path, "
            f"unless you give it key={quote(last, 80)}."
        )
    wanted = key.casefold()
    near = difflib.get_close_matches(wanted, _shortlist(wanted, by_folded))
    near += [k for k in by_folded if wanted in k.split("/") and k not in near][:3]
    if near:
        return f"Did you mean {listing((quote(by_folded[k], 80) for k in near[:3]), 'or')}?"
    return f"The keys are {listing(quote(k, 80) for k in sorted(by_folded.values()))}."


def misspelling_of(key: str, keys: Iterable[str]) -> str | None:
    """The one of `keys` that `key` plainly stands for, if there is one."""
    return next((other for other in keys if _plainly_alike(key, other)), None)


def _plainly_alike(key: str, other: str) -> bool:
    """True for "lable" and "label", "imageId" and "image_id", and "class/label" and "label". False
    for "weight" and "height", "x1" and "x2", and "box_xmin" and "box_xmax"."""
    if key.endswith(f"/{other}") or other.endswith(f"/{key}"):
        return True
    ours, theirs = _words(key), _words(other)
    left = "".join(word for word in ours if word not in theirs)
    right = "".join(word for word in theirs if word not in ours)
    if left == right:
        return "".join(ours) == "".join(theirs)  # "a_to_b" is no spelling of "b_to_a".
    if left[:1] != right[:1] or re.findall(r"\d+", left) != re.findall(r"\d+", right):
        return False
    import difflib

    return difflib.SequenceMatcher(None, left, right).ratio() >= 0.75


@functools.lru_cache(maxsize=1 << 14)
def _words(key: str) -> list[str]:
    return re.findall(r"[^\W_]+", key[:_LONGEST_COMPARED].casefold())


def _shortlist(wanted: str, keys: Iterable[str]) -> list[str]:
    """Those with most nearly the same pairs of letters. difflib is too slow for all of many."""
    pairs = _pairs(wanted)
    short = [key for key in keys if len(key) < _LONGEST_COMPARED]
    return heapq.nsmallest(_MOST_COMPARED, short, key=lambda key: len(pairs ^ _pairs(key)))


def _pairs(text: str) -> set[tuple[str, str]]:
    return set(itertools.pairwise(text))
