"""A loop over a bare stream that TensorFlow runs."""

from __future__ import annotations

import sys
from types import FrameType

from fastrec._stream.caller import ReadAhead

FROM_GENERATOR = ReadAhead("TensorFlow", may_lose_batches=True)


def is_from_generator() -> bool:
    """It calls and iterates as any loop does, so only the stack gives it away."""
    frame: FrameType | None = sys._getframe() if "tensorflow" in sys.modules else None
    while frame and not frame.f_globals.get("__name__", "").endswith(".from_generator_op"):
        frame = frame.f_back
    return frame is not None
