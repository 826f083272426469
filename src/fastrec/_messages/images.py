"""Says why a value cannot be read as an image, and what to do."""

from __future__ import annotations

from fastrec import _core
from fastrec._base.text import printable
from fastrec._messages import contents
from fastrec._messages.advice import SKIP_ADVICE, Adviser
from fastrec._schema.specs import Fixed

_PILLOW_READS = ("WebP", "GIF", "BMP", "TIFF")


def explain(facts: _core.Mismatch, value: bytes, output: str, adviser: Adviser) -> str | None:
    """None if the cause is not one of images. `value` is empty if the record is not at hand."""
    match facts.cause:
        case _core.MismatchCause.NOT_AN_IMAGE:
            return _not_an_image(value or facts.detail, facts.found, output, adviser)
        case _core.MismatchCause.BROKEN_IMAGE:
            reason = printable(facts.detail.decode("ascii", "replace"))
            kind = contents.encoding_of(value) or "image"
            return f"The {kind} is cut or broken: {reason}.\n{SKIP_ADVICE}"
        case _core.MismatchCause.IMAGE_TOO_LARGE:
            height, width = facts.shape
            return (
                f"The image claims {height:,} x {width:,} pixels. The limit is "
                f"{_core.MOST_PIXELS:,} in all, and {_core.LONGEST_SIDE:,} on a side.\n"
                f"{SKIP_ADVICE}"
            )
        case _core.MismatchCause.IMAGE_DEPTH:
            return 'The PNG has 16 bits a sample, which uint8 cannot hold. Pass dtype="uint16".'
        case _core.MismatchCause.BLENDED_INDICES:
            return (
                "With channels=1 a palette PNG gives its indices, and resizing would blend them "
                'into other indices. Pass resample="nearest", or channels=3 for its colours.'
            )
        case _core.MismatchCause.FRAMES_DIFFER:
            height, width, first_height, first_width = facts.shape
            return (
                f"The image is {height} x {width}, but the record's first is {first_height} x "
                f"{first_width}, so no one Geometry tells of both. Leave the Geometry out, or pass "
                'on_mismatch="skip".'
            )
    return None


def _not_an_image(value: bytes, size: int, output: str, adviser: Adviser) -> str:
    encoding = contents.encoding_of(value)
    if encoding in _PILLOW_READS and (stored := adviser.first(Fixed("bytes"))):
        return (
            f"The value is a {encoding} file, and Image reads only JPEG and PNG. Convert it to "
            f"one of those, or read it with {stored} and decode it in a map:\n"
            "  decode = lambda value: np.asarray(PIL.Image.open(io.BytesIO(value)))\n"
            f"  reader.map(lambda batch: [decode(value) for value in batch[{output}]])\n"
            f"{SKIP_ADVICE}"
        )
    if tensors := contents.tensor_specs(value):
        return f"The value is a TensorProto, not a JPEG or PNG file. {adviser.use(*tensors)}"
    if encoding:
        return (
            f"The value is {encoding} data, not a JPEG or PNG file. {adviser.use(Fixed('bytes'))}"
        )
    if not size:
        return f"The value is empty, not a JPEG or PNG file.\n{SKIP_ADVICE}"
    return (
        f"The value is not a JPEG or PNG file. It has {size:,} bytes, and starts with "
        f"{value[:12]!r}.\n"
        f'If it holds bare pixels, use Raw("uint8", (height, width, channels)).\n{SKIP_ADVICE}'
    )
