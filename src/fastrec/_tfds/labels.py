"""The names of classes."""

from __future__ import annotations

import io
from collections.abc import Sequence

from fastrec._base.errors import FormatError
from fastrec._base.text import count, printable
from fastrec._files.store import public_name
from fastrec._tfds.features import Leaf
from fastrec._tfds.folder import Folder, stays_inside

MOST_UNNAMED_CLASSES = 10_000_000  # Of all features together.


def class_names(folder: Folder, leaves: Sequence[Leaf]) -> dict[str, list[str]]:
    """A feature with no label file has its numbers for names."""
    labels = [leaf for leaf in leaves if leaf.classes is not None]
    named = {leaf.path: names for leaf in labels if (names := _read(folder, leaf)) is not None}
    unnamed = 0
    for leaf in labels:
        unnamed += 0 if leaf.path in named else leaf.classes or 0
        if unnamed > MOST_UNNAMED_CLASSES:
            raise leaf.node.error(
                f"brings the dataset to {unnamed:,} classes with no names. The limit is "
                f"{MOST_UNNAMED_CLASSES:,}. fastrec.tfds.load needs no names, and has no such limit"
            )
    return {
        leaf.path: named.get(leaf.path) or list(map(str, range(leaf.classes or 0)))
        for leaf in labels
    }


def _read(folder: Folder, leaf: Leaf) -> list[str] | None:
    """None if the feature has no label file."""
    name = "-".join(name.replace("/", ".") for name in leaf.names) + ".labels.txt"
    if not stays_inside(name) or (data := folder.read(name)) is None:
        return None
    path = public_name(folder.location(name))
    try:
        text = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read()
    except UnicodeDecodeError as error:
        message = f"{printable(path)} is not UTF-8, at byte {error.start:,}. Save it as UTF-8."
        raise FormatError(message, path=path) from None
    lines = text.removesuffix("\n").split("\n") if text else []
    return _stripped(_one_for_each_class(lines, leaf, path))


def _one_for_each_class(lines: list[str], leaf: Leaf, path: str) -> list[str]:
    """A blank line is a class with a blank name, or is spacing. The number of classes tells."""
    filled = [line for line in lines if line.strip()]
    classes = leaf.classes or len(filled)
    if len(lines) >= classes and not any(map(str.strip, lines[classes:])):
        return lines[:classes]
    if len(filled) == leaf.classes:
        return filled
    blank = len(lines) - len(filled)
    found = count(len(filled), "name") + (f" and {count(blank, 'blank line')}" if blank else "")
    if leaf.classes:
        problem = f"gives the feature {classes:,} classes. It needs one line for each"
    else:
        problem = (
            "has no number of classes to tell whether a blank line is a class. Name that class, or "
            "delete the line"
        )
    raise FormatError(
        f"{printable(path)} has {found}, but {printable(leaf.node.file)} {problem}.", path=path
    )


def _stripped(names: list[str]) -> list[str]:
    """Without the spaces around them, as in TFDS, unless those tell two names apart."""
    stripped = [name.strip() or name for name in names]
    return stripped if len(set(stripped)) == len(set(names)) else names
