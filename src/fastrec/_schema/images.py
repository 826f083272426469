"""The specs of images: what to decode, which window to take, and what was done."""

from __future__ import annotations

import dataclasses
import math
import numbers
from typing import Any

import numpy as np

from fastrec import _core
from fastrec._base import validate
from fastrec._base.text import quote, show
from fastrec._schema.dtypes import as_dtype, name_of
from fastrec._schema.specs import FeatureSpec, OutputSpec

_BLENDING = ("bilinear", "bicubic", "lanczos")
_NO_LIBRARIES = (
    "this fastrec was built without libjpeg-turbo and libpng, which Image needs. Run\n"
    "  apt-get install libjpeg-dev libpng-dev   # or: brew install jpeg-turbo libpng\n"
    "  pip install --force-reinstall --no-deps .   # in the clone of fastrec"
)


@dataclasses.dataclass(frozen=True)
class RandomResizedCrop:
    """A random window, drawn as torchvision draws it.

    Its share of the image's area is uniform within `scale`, and its width over its height is
    log-uniform within `ratio`.
    """

    __module__ = "fastrec"

    scale: tuple[float, float] = (0.08, 1.0)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)

    def __post_init__(self) -> None:
        object.__setattr__(self, "scale", _range("scale", self.scale, 1))
        object.__setattr__(self, "ratio", _range("ratio", self.ratio, math.inf))


@dataclasses.dataclass(frozen=True)
class CenterCrop:
    """The middle of the image, after resizing it to cover `size / fraction`.

    That is torchvision's `Resize` and `CenterCrop`, which published accuracies assume.
    """

    __module__ = "fastrec"

    fraction: float = 0.875

    def __post_init__(self) -> None:
        object.__setattr__(self, "fraction", _positive("fraction", self.fraction, 1))


@dataclasses.dataclass(frozen=True)
class Letterbox:
    """The whole image, fitted into `size` and centred between bars of the level `fill`."""

    __module__ = "fastrec"

    fill: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "fill", validate.integer("fill", self.fill))


class Image(FeatureSpec):
    """One bytes value that holds an image file. Gives `[batch, height, width, channels]`.

    The window that `crop` takes, or the whole image, is resized to `size`, which is (height,
    width). With no size, images come as stored, and those of one batch must agree unless there is
    a `pad`. `flip` mirrors half of them. Outputs with another `view` get independent crops and
    flips. `default` is the level that fills an image whose value is missing or empty.

    `resample` is "bilinear", "bicubic" or "lanczos" for pictures, "nearest" for masks, or "none" to
    refuse an image that does not have `size` already. Left out, it is bilinear, but refuses to
    blend a mask.
    """

    __module__ = "fastrec"

    # fastrec.tfds sets these on the specs of its features.
    _as_tensorflow = False  # Depths, and colour to grey, are converted as TFDS converts them.
    _holds_classes = False

    def __init__(
        self,
        size: tuple[int, int] | None = None,
        *,
        channels: int | None = 3,
        dtype: Any = "uint8",
        crop: RandomResizedCrop | CenterCrop | Letterbox | None = None,
        flip: bool = False,
        resample: str | None = None,
        view: int = 0,
        default: Any = None,
        pad: Any = None,
        key: str | bytes | None = None,
    ) -> None:
        require_libraries()
        self.size = None if size is None else _size(size)
        self.channels = None if channels is None else validate.integer("channels", channels)
        if self.channels not in (None, 1, 2, 3, 4):
            raise ValueError(
                f"channels must be 1 (grey), 2 (with alpha), 3 (RGB) or 4 (RGBA), not {channels}"
            )
        super().__init__(dtype, (*(self.size or (0, 0)), self.channels or 0), key)
        if self.dtype not in (as_dtype("uint8"), as_dtype("uint16")):
            raise ValueError(
                f'an Image\'s dtype is "uint8" or "uint16", not {show(dtype)}. Convert batches '
                "afterwards, best on the device."
            )
        if not isinstance(crop, RandomResizedCrop | CenterCrop | Letterbox | None):
            raise TypeError(
                "crop must be fastrec.RandomResizedCrop(), fastrec.CenterCrop() or "
                f"fastrec.Letterbox(), not {show(crop)}"
            )
        if isinstance(crop, Letterbox) and crop.fill > np.iinfo(self.dtype).max:
            raise ValueError(f"fill={crop.fill} does not fit {name_of(self.dtype)}")
        if crop and not self.size:
            raise ValueError("a crop needs a size to resize its window to, such as (224, 224)")
        if pad is not None and self.size:
            raise ValueError("pad is for images as stored. With a size they are all alike.")
        self.crop = crop
        self.flip = validate.flag("flip", flip)
        if resample is not None:
            resample = validate.choice("resample", resample, *_BLENDING, "nearest", "none")
        self.resample = resample
        if resample == "none" and crop:
            raise ValueError('a crop is resized, so it does not go with resample="none"')
        self.view = validate.integer("view", view)
        self._set_length(pad, None, False)
        if np.ndim(default) != 0:
            raise ValueError(f"default must be a single level, such as 0, not {show(default)}")
        if default is not None and not (self.size and self.channels):
            raise ValueError(
                "a default needs a size and a number of channels to fill. With "
                'resample="none", the images that are there are not resized.'
            )
        self._set_default(default)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "view" not in state:  # Pickled by 0.2, which stored "bilinear" when none was given.
            self.view = 0
            self.resample = None if self.resample == "bilinear" else self.resample

    def _identity(self) -> str:
        return repr((self, self._as_tensorflow, self._holds_classes))

    @property
    def _random(self) -> bool:
        return self.flip or isinstance(self.crop, RandomResizedCrop)

    @property
    def _decoded_channels(self) -> int:
        return self.channels or 0

    @property
    def _grey_palette(self) -> _core.GreyPalette:
        """Read by cpp/bindings/schema.cc."""
        if self.resample == "nearest" or self._holds_classes:
            return _core.GreyPalette.INDICES
        if self.resample in _BLENDING or self._as_tensorflow:
            return _core.GreyPalette.LEVELS
        return _core.GreyPalette.REFUSED

    def _positional(self, prefix: str) -> list[str]:
        arguments = {
            f"{self.size}": self.size,
            f"channels={self.channels}": self.channels != 3,
            f"dtype={quote(name_of(self.dtype))}": self.dtype.itemsize != 1,
            f"crop={prefix}{self.crop}": self.crop,
            "flip=True": self.flip,
            f'resample="{self.resample}"': self.resample,
            f"view={self.view}": self.view,
        }
        return [text for text, given in arguments.items() if given]


class FloatImage(Image):
    """How TFDS stores a float32 image: as an RGBA PNG with a float's four bytes in each pixel."""

    def __init__(
        self, size: tuple[int, int] | None = None, *, pad: Any = None, key: str | None = None
    ) -> None:
        super().__init__(size, channels=1, resample="none", key=key)
        self.dtype = as_dtype("float32")
        self._set_length(pad, None, False)

    @property
    def _decoded_channels(self) -> int:
        return 4

    def _positional(self, prefix: str) -> list[str]:
        return [f"{self.size}"] if self.size else []


class Geometry(OutputSpec):
    """What was done to the image output `name`, for moving boxes and points with it.

    Gives int32 `[batch, 7]`: the window's top, left, height and width, whether it was flipped, and
    the stored height and width.
    """

    __module__ = "fastrec"


def require_libraries() -> None:
    if not _core.HAS_IMAGES:
        raise ImportError(_NO_LIBRARIES)


def _size(size: Any) -> tuple[int, int]:
    if not isinstance(size, tuple | list) or len(size) != 2:
        raise TypeError(f"size must be (height, width), such as (224, 224), not {show(size)}")
    height, width = (validate.integer("a side of size", side, 1) for side in size)
    if height * width > _core.MOST_PIXELS or max(height, width) > _core.LONGEST_SIDE:
        raise ValueError(
            f"size {(height, width)} is over the limit of {_core.MOST_PIXELS:,} pixels, or of "
            f"{_core.LONGEST_SIDE:,} on a side"
        )
    return height, width


def _positive(name: str, value: Any, most: float) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {show(value)}")
    if not (0 < float(value) <= most and math.isfinite(value)):
        limit = f"at most {most}" if math.isfinite(most) else "finite"
        hint = ". A size in pixels goes in Image(size)" if 8 <= float(value) < math.inf else ""
        raise ValueError(f"{name} must be above 0 and {limit}, not {show(value)}{hint}")
    return float(value)


def _range(name: str, value: Any, most: float) -> tuple[float, float]:
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise TypeError(f"{name} must be (lowest, highest), not {show(value)}")
    low, high = (_positive(name, end, most) for end in value)
    if low > high:
        raise ValueError(f"{name} must be (lowest, highest), not {show(value)}")
    return low, high
