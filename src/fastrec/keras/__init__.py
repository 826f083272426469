"""fastrec for Keras 3, on any of its backends."""

from fastrec._base.errors import needs_extra as _needs_extra

with _needs_extra("keras", "fastrec.keras"):
    import keras as _keras  # noqa: F401

from fastrec.keras._fit import fit

__all__ = ["fit"]
