"""Batches as Arrow, for a Reader's stream and for Ray."""

from fastrec._base.errors import needs_extra

with needs_extra("arrow", "Arrow"):
    import pyarrow  # noqa: F401
