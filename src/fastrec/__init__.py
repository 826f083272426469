"""Read TFRecord files into numpy batches, fast, and never with a wrong value in silence."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from fastrec._api.images import decode_images
from fastrec._api.mix import mix
from fastrec._api.reader import Reader
from fastrec._api.records import Records, decode
from fastrec._api.segments import Segment, Segments
from fastrec._api.stream import Stream
from fastrec._api.verify import FileVerification, Verification, verify
from fastrec._base.errors import DamageError, DataWarning, Error, FormatError, SchemaError
from fastrec._engine.inference import infer_schema
from fastrec._schema.composites import Nested, Partition, Present, Stack
from fastrec._schema.ids import Hash, Lookup
from fastrec._schema.images import CenterCrop, Geometry, Image, Letterbox, RandomResizedCrop
from fastrec._schema.inferred import FeatureSummary, InferredSchema
from fastrec._schema.ragged import Ragged
from fastrec._schema.sparse import Sparse
from fastrec._schema.specs import (
    Fixed,
    Length,
    Payload,
    Raw,
    RecordNumber,
    Repeated,
    Sequence,
    Spec,
    Tensor,
    VarLen,
)
from fastrec._stream.items import Stats
from fastrec._stream.passes import Batches
from fastrec._write.writer import Writer

__version__ = "0.3.0"

__all__ = [
    "Batches",
    "CenterCrop",
    "DamageError",
    "DataWarning",
    "Error",
    "FeatureSummary",
    "FileVerification",
    "Fixed",
    "FormatError",
    "Geometry",
    "Hash",
    "Image",
    "InferredSchema",
    "Length",
    "Letterbox",
    "Lookup",
    "Nested",
    "Partition",
    "Payload",
    "Present",
    "Ragged",
    "RandomResizedCrop",
    "Raw",
    "Reader",
    "RecordNumber",
    "Records",
    "Repeated",
    "SchemaError",
    "Segment",
    "Segments",
    "Sequence",
    "Sparse",
    "Spec",
    "Stack",
    "Stats",
    "Stream",
    "Tensor",
    "VarLen",
    "Verification",
    "Writer",
    "decode",
    "decode_images",
    "infer_schema",
    "mix",
    "verify",
]

if TYPE_CHECKING:
    from fastrec import jax as jax
    from fastrec import keras as keras
    from fastrec import ray as ray
    from fastrec import tf as tf
    from fastrec import tfds as tfds
    from fastrec import torch as torch
else:

    def __getattr__(name: str) -> object:
        """Loads a framework's adapter, or `tfds`, on first use."""
        if name in ("tf", "tfds", "torch", "jax", "keras", "ray"):
            return importlib.import_module(f"fastrec.{name}")
        raise AttributeError(f"module 'fastrec' has no attribute {name!r}")
