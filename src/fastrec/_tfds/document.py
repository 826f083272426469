"""JSON whose every wrong value is an error that names the file and the place."""

from __future__ import annotations

import dataclasses
import json
import re
from typing import Any, TypeVar

from fastrec._base.errors import FormatError
from fastrec._base.text import printable, quote

T = TypeVar("T")

DEEPEST = 200  # Levels of objects and arrays. A dict of features takes three.
_INTEGER = re.compile(r"-?[0-9]{1,19}")
_KINDS = {dict: "an object", list: "an array", str: "a string", bool: "true or false"}


@dataclasses.dataclass(frozen=True)
class Node:
    """A value in a JSON file. One that is absent or null reads as protobuf's default."""

    value: Any
    file: str
    place: str = ""
    depth: int = 0

    def parsed(self, text: str | bytes) -> Node:
        """The JSON `text`, as the value at this place."""
        too_deep = f"is nested more than {DEEPEST} levels deep, which is the limit"
        try:
            value = json.loads(text)
        except RecursionError:
            raise self.error(too_deep) from None
        except UnicodeDecodeError as error:
            raise self.error(f"is not UTF-8, at byte {error.start:,}. Save it as UTF-8") from None
        except ValueError as error:
            raise self.error(f"is not valid JSON: {printable(str(error)[:200])}") from None
        level = [value]
        for _ in range(DEEPEST - self.depth):
            level = [child for parent in level for child in _children(parent)]
        if level:
            raise self.error(too_deep)
        return dataclasses.replace(self, value=value)

    def error(self, problem: str) -> FormatError:
        place = self.place if len(self.place) <= 200 else f"...{self.place[-200:]}"
        subject = f"{printable(self.file)}: {quote(place)}" if place else printable(self.file)
        return FormatError(f"{subject} {problem}.", path=self.file)

    @property
    def absent(self) -> bool:
        return self.value is None

    def __getitem__(self, name: str) -> Node:
        """A field, given in snake_case. The file may have it in camelCase."""
        fields = self._of_kind(dict)
        camel = re.sub("_(.)", lambda match: match[1].upper(), name)
        name = name if name in fields else camel
        return self._child(name, fields.get(name))

    def entries(self) -> dict[str, Node]:
        return {name: self._child(name, value) for name, value in self._of_kind(dict).items()}

    def items(self) -> list[Node]:
        values = enumerate(self._of_kind(list))
        return [
            Node(value, self.file, f"{self.place}[{at}]", self.depth + 1) for at, value in values
        ]

    def text(self) -> str:
        return self._of_kind(str)

    def flag(self) -> bool:
        return self._of_kind(bool)

    def integer(self, lowest: int = 0) -> int:
        """Protobuf writes 64-bit integers as strings."""
        value = self.value
        if value is None:
            return 0
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        if not _INTEGER.fullmatch(str(value)) or not lowest <= int(value) < 2**63:
            raise self.error(f"must be an integer, {lowest} or more, not {self._shown()}")
        return int(value)

    def _of_kind(self, kind: type[T]) -> T:
        if self.value is None:
            return kind()
        if not isinstance(self.value, kind):
            raise self.error(f"must be {_KINDS[kind]}, not {self._shown()}")
        return self.value

    def _shown(self) -> str:
        if isinstance(self.value, dict | list):
            return _KINDS[type(self.value)]
        return quote(self.value, 60) if isinstance(self.value, str) else json.dumps(self.value)[:60]

    def _child(self, name: str, value: Any) -> Node:
        place = f"{self.place}.{name}" if self.place else name
        return Node(value, self.file, place, self.depth + 1)


def _children(value: Any) -> Any:
    if isinstance(value, dict):
        return value.values()
    return value if isinstance(value, list) else ()
