"""Digests that are the same in every process and release."""

from __future__ import annotations


def digest(*parts: int | str | None) -> bytes:
    import hashlib  # Loads OpenSSL, which a plain pass can do without.

    text = "\0".join(map(str, parts))
    return hashlib.blake2b(text.encode("utf-8", "surrogateescape"), digest_size=16).digest()


def key(*parts: int | str) -> int:
    """A 64-bit key for the core's random numbers."""
    return int.from_bytes(digest(*parts)[:8], "little")
