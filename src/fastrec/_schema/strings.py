"""An array of bytes values that has no Python object for each."""

from __future__ import annotations

import dataclasses

from fastrec._schema.dtypes import Array


@dataclasses.dataclass(frozen=True)
class JoinedStrings:
    """In C order, value `i` is `data[offsets[i] : offsets[i + 1]]`."""

    shape: tuple[int, ...]
    offsets: Array
    data: Array
