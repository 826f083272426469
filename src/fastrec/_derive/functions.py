"""What a function's results depend on, as far as Python can see.

That is its code, and the code and plain data that it refers to. Of a library's functions and
objects, such as a tokenizer, only the names count: the results on a sample must tell those apart.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import re
import sys
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

_PLAIN = (type(None), bool, int, float, complex, str, bytes, range, np.generic, np.dtype)
_LIBRARY_FOLDER = re.compile(r"[/\\](site|dist)-packages[/\\]")


def inputs_of(function: Any) -> dict[str, str]:
    """A digest of each, by the names that lead to it."""
    return dict(_inputs(function, "", set()))


def _inputs(value: Any, path: str, seen: set[int]) -> Iterator[tuple[str, str]]:
    digest = hashlib.sha256()
    referred: list[tuple[str, Any]] = []
    for part in _parts(value, referred, seen):
        digest.update(b"%d:%b" % (len(part), part))
    yield path, digest.hexdigest()
    for name, each in referred:
        yield from _inputs(each, f"{path}/{name}", seen)


def _parts(value: Any, referred: list[tuple[str, Any]], seen: set[int]) -> Iterator[bytes]:
    """Of the value itself. What it holds under names goes to `referred`."""
    yield type(value).__qualname__.encode()
    if isinstance(value, _PLAIN):
        yield repr(value).encode()
    elif isinstance(value, re.Pattern):
        yield repr((value.pattern, value.flags)).encode()
    elif isinstance(value, np.ndarray) and value.dtype != object:
        yield from (repr((value.dtype, value.shape)).encode(), value.tobytes())
    elif isinstance(value, types.CodeType):
        yield value.co_code
        yield from _parts((value.co_consts, value.co_names), referred, seen)
    elif isinstance(value, tuple):
        for item in value:
            yield from _parts(item, referred, seen)
    elif isinstance(value, set | frozenset):
        yield from sorted(b"".join(_parts(item, [], set())) for item in value)
    elif id(value) not in seen:
        seen.add(id(value))
        if isinstance(value, dict):
            yield from _parts(tuple(value.items()), referred, seen)
        elif isinstance(value, list | np.ndarray):
            yield from _parts(tuple(value), referred, seen)
        else:
            yield str(getattr(value, "__name__", "") if callable(value) else "").encode()
            referred += _references(value)


def _references(value: Any) -> list[tuple[str, Any]]:
    if isinstance(value, functools.partial):
        return [
            ("function", value.func),
            *((str(at), each) for at, each in enumerate(value.args)),
            *value.keywords.items(),
        ]
    if isinstance(value, types.MethodType):
        return [("function", value.__func__), ("self", value.__self__)]
    if wrapped := getattr(value, "__dict__", {}).get("__wrapped__"):  # As by a decorator.
        return [("function", wrapped)]
    if isinstance(value, types.FunctionType):
        return list(_variables_of(value)) if _is_own(value.__module__) else []
    if isinstance(value, type):
        own = [each for each in reversed(value.__mro__) if _is_own(each.__module__)]
        return [
            (n, v) for each in own for n, v in vars(each).items() if callable(v) or n[:2] != "__"
        ]
    if isinstance(value, types.ModuleType) or not _is_own(type(value).__module__):
        return []
    return [("class", type(value)), *getattr(value, "__dict__", {}).items()]


def _variables_of(function: types.FunctionType) -> Iterator[tuple[str, Any]]:
    code = function.__code__
    yield "code", code
    yield from ((str(at), default) for at, default in enumerate(function.__defaults__ or ()))
    yield from (function.__kwdefaults__ or {}).items()
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # It has no value yet.
            yield name, cell.cell_contents
    names = sorted(_names_in(code))
    for name in filter(function.__globals__.__contains__, names):
        yield name, (value := function.__globals__[name])
        if isinstance(value, types.ModuleType) and _is_own(value.__name__):
            yield from (
                (f"{name}.{each}", vars(value)[each]) for each in names if each in vars(value)
            )


def _names_in(code: types.CodeType) -> set[str]:
    inner = (each for each in code.co_consts if isinstance(each, types.CodeType))
    return set(code.co_names).union(*map(_names_in, inner))


def _is_own(module: str | None) -> bool:
    """Whether it is the user's, and no library."""
    if (top := (module or "").partition(".")[0]) in sys.stdlib_module_names or top == "fastrec":
        return False
    return not _LIBRARY_FOLDER.search(getattr(sys.modules.get(module or ""), "__file__", "") or "")
