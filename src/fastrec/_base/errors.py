"""The errors and the warning that fastrec raises about data."""

from __future__ import annotations

import contextlib
import sys
import warnings
from collections.abc import Iterator
from types import FrameType

from fastrec._base.text import fit_screen


class Error(Exception):
    """Something is wrong with the data. Each attribute is None where it does not apply.

    Attributes:
        path: The file.
        record: The record's number in that file, from 0.
        offset: Where the record's header starts, in the uncompressed stream.
        feature: The feature's key.
    """

    __module__ = "fastrec"

    def __init__(
        self,
        message: str,
        *,
        path: str | None = None,
        record: int | None = None,
        offset: int | None = None,
        feature: str | None = None,
    ) -> None:
        super().__init__(fit_screen(message))
        self.path = path
        self.record = record
        self.offset = offset
        self.feature = feature


class FormatError(Error):
    """The file is not a TFRecord file."""

    __module__ = "fastrec"


class DamageError(Error):
    """The file is cut short, or its bytes are not those that were written."""

    __module__ = "fastrec"


class SchemaError(Error, ValueError):
    """A record does not fit the schema, or is not an Example."""

    __module__ = "fastrec"


class NoRecordsError(Error, ValueError):
    """There is nothing to read, pack, cut or cache. Users catch it as Error or ValueError."""


class DataWarning(UserWarning):
    """Reading goes on, but perhaps not with the data or in the way that you expect."""

    __module__ = "fastrec"


def warn(message: str, category: type[Warning] = DataWarning) -> None:
    """Issues a warning, attributed to the nearest caller outside fastrec."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "fastrec":
        frame, level = frame.f_back, level + 1
    warnings.warn(fit_screen(message), category, stacklevel=level)


@contextlib.contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Turns a failed import into advice."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{purpose} needs the package {error.name}. Install fastrec's {extra!r} extra from "
            f'your clone of fastrec: pip install ".[{extra}]"',
            name=error.name,
        ) from error
