"""The names of classes."""

from __future__ import annotations

import io
from collections.abc import Sequence

from fastrec._base.errors import FormatError
from fastrec._base.text import count, printable
from fastrec._files.store import public_name
from fastrec._tfds.features import Leaf
from fastrec._tfds.folder import Folder, stays_inside

MOST_UNNAMED_CLASSES = 10_000_000


def class_names(folder: Folder, leaves: Sequence[Leaf]) -> dict[str, list[str]]:
    return {leaf.path: _names(folder, leaf) for leaf in leaves if leaf.classes is not None}


def _names(folder: Folder, leaf: Leaf) -> list[str]:
    name = "-".join(name.replace("/", ".") for name in leaf.names) + ".labels.txt"
    data, classes = folder.read(name) if stays_inside(name) else None, leaf.classes or 0
    if data is None:
        if classes > MOST_UNNAMED_CLASSES:
            raise leaf.node.error(
                f"has {classes:,} classes with no names. The limit is {MOST_UNNAMED_CLASSES:,}"
            )
        return list(map(str, range(classes)))
    path = public_name(folder.location(name))
    try:
        lines = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read().split("\n")
    except UnicodeDecodeError as error:
        message = f"{printable(path)} is not UTF-8, at byte {error.start:,}. Save it as UTF-8."
        raise FormatError(message, path=path) from None
    names = list(filter(None, map(str.strip, lines)))
    if classes and len(names) != classes:
        raise FormatError(
            f"{printable(path)} has {count(len(names), 'name')}, but {printable(leaf.node.file)} "
            f"gives the feature {classes:,} classes. It needs one line for each.",
            path=path,
        )
    return names
