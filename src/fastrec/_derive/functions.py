"""What a function's results depend on, as far as Python can see.

That is its code, and the user's code and data that it refers to. Of a library's object, such as a
tokenizer or parsed arguments, only the attributes count that the user's code names.
"""

from __future__ import annotations

import array
import contextlib
import datetime
import dis
import enum
import hashlib
import importlib.util
import numbers
import os
import pathlib
import re
import sys
import types
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Any

import numpy as np

_PLAIN = (
    *(type(None), numbers.Number, str, bytes, bytearray, range, slice, array.array),
    *(np.generic, np.dtype, enum.Enum, pathlib.PurePath, datetime.date, datetime.timedelta),
)
# Where methods, properties, partials, decorators and their like keep what they stand for.
_WRAPPED = {"__func__", "__self__", "__wrapped__", "fget", "func", "args", "keywords", "pyfunc"}
_LIBRARY_FOLDER = re.compile(r"[/\\](site|dist)-packages[/\\]")
_MOST_LIBRARY_OBJECTS = 4  # One within another. Attributes may make new ones without end.
_FEW_ITEMS = 1000


def inputs_of(function: Any) -> dict[str, str]:
    """A digest of each, by the path that leads to it."""
    names = {*_WRAPPED, "default_factory"}
    while True:  # One function may name an attribute of what another one has passed to it.
        known, walk = len(names), _Walk(names)
        walk.add(function, "", 0)
        if len(names) == known:
            return walk.digests


def unchanged(before: dict[str, str], after: dict[str, str]) -> list[tuple[str, str]]:
    """What calling a function changes, such as a counter or a memo, is no input."""
    changed = tuple(f"{path}/" for path in before if after.get(path) != before[path])
    return [item for item in before.items() if not f"{item[0]}/".startswith(changed)]


class _Walk:
    def __init__(self, names: set[str]) -> None:
        self.digests: dict[str, str] = {}
        self._names = names  # The names and strings in the user's code.
        self._seen: dict[int, Any] = {}

    def add(self, value: Any, path: str, depth: int) -> None:
        content = _plain(value)
        held: list[tuple[str, Any]] = []
        if content is None and id(value) not in self._seen:
            self._seen[id(value)] = value
            content, held = _items_of(value)
            held += self._attributes_of(value)
        name = getattr(value, "__name__", "") if callable(value) else ""
        digest = hashlib.sha256(f"{type(value).__qualname__} {name} ".encode())
        digest.update(content or b"")
        self.digests[path] = digest.hexdigest()
        depth = 0 if _is_own(value) or isinstance(value, dict | list | tuple) else depth + 1
        for step, each in held if depth <= _MOST_LIBRARY_OBJECTS else ():
            self.add(each, f"{path}/{step}", depth)

    def _attributes_of(self, value: Any) -> list[tuple[str, Any]]:
        if isinstance(value, types.ModuleType):
            return [i for i in vars(value).items() if i[0] in self._names] * _is_own(value)
        if isinstance(value, type):
            own = [vars(each) for each in reversed(value.__mro__) if _is_own(each)]
            return [
                (f"{at}.{name}", member)
                for at, members in enumerate(own)
                for name, member in members.items()
                if callable(member) or name[:2] != "__"
            ]
        if not _is_own(value):
            return list(_named(value, self._names))
        if isinstance(value, types.FunctionType):
            self._names |= _names_in(value.__code__)
            return [*_variables_of(value), *vars(value).items()]
        slots = [name for each in type(value).__mro__ for name in vars(each).get("__slots__", ())]
        held = getattr(value, "__dict__", {})
        return [("class", type(value)), *held.items(), *_named(value, set(slots))]


def _plain(value: Any) -> bytes | None:
    """All of a value that holds no other objects."""
    if isinstance(value, _PLAIN):
        return repr(value).encode()
    if isinstance(value, re.Pattern):
        return repr((value.pattern, value.flags)).encode()
    if isinstance(value, np.ndarray) and value.dtype != object:
        return repr((value.dtype, value.shape)).encode() + value.tobytes()
    return None


def _items_of(value: Any) -> tuple[bytes, list[tuple[str, Any]]]:
    """What a container is as a whole, and the items that count one by one."""
    if isinstance(value, types.CodeType):
        return value.co_code, [("constants", value.co_consts), ("names", value.co_names)]
    if isinstance(value, Set):
        return repr(
            sorted(_plain(item) or str(inputs_of(item)).encode() for item in value)
        ).encode(), []
    is_in_memory = _is_own(value) or type(value).__module__.split(".")[0] in sys.stdlib_module_names
    if isinstance(value, dict) or (isinstance(value, Mapping) and is_in_memory):
        items = [] if value is os.environ else list(value.items())
        if len(items) <= _FEW_ITEMS and all(isinstance(key, _PLAIN) for key, _ in items):
            return b"", [(f"{at} {key!r}", item) for at, (key, item) in enumerate(items)]
        value = [each for item in items for each in item]
    elif not (isinstance(value, np.ndarray) or (isinstance(value, Sequence) and is_in_memory)):
        return b"", []
    items = list(value.flat if isinstance(value, np.ndarray) else value)
    plain = list(map(_plain, items))
    return repr(plain).encode(), [(str(at), items[at]) for at, p in enumerate(plain) if p is None]


def _named(value: Any, names: set[str]) -> Iterator[tuple[str, Any]]:
    for name in sorted(name for name in names if name in _WRAPPED or name[:2] != "__"):
        with contextlib.suppress(Exception):  # Most are the names of something else.
            yield name, getattr(value, name)


def _variables_of(function: types.FunctionType) -> Iterator[tuple[str, Any]]:
    code = function.__code__
    yield "code", code
    yield from ((str(at), default) for at, default in enumerate(function.__defaults__ or ()))
    yield from (function.__kwdefaults__ or {}).items()
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # It has no value yet.
            yield name, cell.cell_contents
    used = {name for each in _codes_in(code) for name in each.co_names}
    yield from (
        (name, function.__globals__[name]) for name in sorted(used & {*function.__globals__})
    )
    instructions = (each for inner in _codes_in(code) for each in dis.get_instructions(inner))
    for name in sorted({each.argval for each in instructions if each.opname == "IMPORT_NAME"}):
        for module in name, f"{function.__globals__.get('__package__')}.{name}".rstrip("."):
            with contextlib.suppress(ImportError, ValueError):
                spec = importlib.util.find_spec(top := module.split(".")[0])
                if spec and _is_own_module(top, spec.origin):
                    yield f"import {module}", importlib.import_module(module)


def _codes_in(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for each in code.co_consts:
        yield from _codes_in(each) if isinstance(each, types.CodeType) else ()


def _names_in(code: types.CodeType) -> set[str]:
    found = (name for each in _codes_in(code) for name in (*each.co_names, *each.co_consts))
    return {name for name in found if isinstance(name, str) and name.isidentifier()}


def _is_own(value: Any) -> bool:
    """Whether it is the user's module, class or function, or is of such a class."""
    if isinstance(value, types.FunctionType):  # A decorator may have changed its __module__.
        return _is_own_module(value.__globals__.get("__name__"), value.__code__.co_filename)
    if isinstance(value, types.ModuleType):
        return _is_own_module(value.__name__, vars(value).get("__file__"))
    module = (value if isinstance(value, type) else type(value)).__module__
    return _is_own_module(module, getattr(sys.modules.get(module), "__file__", None))


def _is_own_module(name: str | None, file: str | None) -> bool:
    top = (name or "").partition(".")[0]
    is_library = top == "fastrec" or top in sys.stdlib_module_names
    return not (is_library or _LIBRARY_FOLDER.search(file or ""))
