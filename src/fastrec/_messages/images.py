"""Says why a value cannot be read as an image, and what to do."""

from __future__ import annotations

from fastrec import _core
from fastrec._base.text import printable, quote
from fastrec._messages import contents
from fastrec._messages.advice import SKIP_ADVICE, Adviser
from fastrec._schema.column import Column
from fastrec._schema.images import FloatImage, Image
from fastrec._schema.specs import Fixed, format_shape


def explain(facts: _core.Mismatch, value: bytes, column: Column, adviser: Adviser) -> str | None:
    """None if the cause is not one of images. `value` is empty if the record is not at hand."""
    spec = column.spec
    match facts.cause:
        case _core.MismatchCause.NOT_AN_IMAGE if not facts.found:
            return (
                "The value is empty, not an image file. If that stands for no image, "
                f"{default_cure(spec)}.\n{SKIP_ADVICE}"
            )
        case _core.MismatchCause.NOT_AN_IMAGE:
            return _not_an_image(value or facts.detail, facts.found, quote(column.name), adviser)
        case _core.MismatchCause.BROKEN_IMAGE:
            reason = printable(facts.detail.decode("ascii", "replace"))
            kind = contents.encoding_of(value) or "image"
            return f"The {kind} is cut or broken: {reason}.\n{SKIP_ADVICE}"
        case _core.MismatchCause.NEEDS_PILLOW:
            kind = contents.encoding_of(value) or "BMP, GIF or WebP"
            return f"The value is a {kind} file, which needs Pillow. Run: pip install pillow"
        case _core.MismatchCause.ANIMATED:
            return (
                "The value is an animation, and Image reads one frame. To choose among its frames, "
                f'read it with Fixed("bytes") and decode it in a map.\n{SKIP_ADVICE}'
            )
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
        case _core.MismatchCause.BLENDED_MASK:
            return (
                "The image is a mask by its name, or by its hard edges between flat areas. "
                'Resizing would blend its classes. Pass resample="nearest" for masks, or '
                'resample="bilinear" for pictures.'
            )
        case _core.MismatchCause.GREY_PALETTE:
            return (
                "The PNG has a palette of greys, so one channel could mean its indices or its grey "
                'levels. Pass resample="nearest" for the indices of a mask, or resample="bilinear" '
                "for the levels of a picture."
            )
        case _core.MismatchCause.MASK_PROPORTIONS:
            height, width, image_height, image_width = facts.shape
            return (
                f"It is {height} x {width}, but the record's image is {image_height} x "
                f"{image_width}. With other proportions, no crop shows the same part of both. If "
                "it is that image's mask, store them in the same proportions, or leave the crops "
                f"out. If it is not, give it a view of its own, such as view={spec.view + 1}.\n"
                f"{SKIP_ADVICE}"
            )
        case _core.MismatchCause.IMAGE_SIZE:
            height, width = facts.shape
            cure = 'To resize the others, leave resample="none" out.' + _for_masks(spec)
            return (
                f"The image is {height} x {width}, but {spec!r} takes only its own size. "
                f"{SKIP_ADVICE if isinstance(spec, FloatImage) else cure}"
            )
        case _core.MismatchCause.SHAPES_DIFFER if isinstance(spec, Image):
            return _shapes_differ(facts.shape[:3], facts.shape[3:], column)
        case _core.MismatchCause.FRAMES_DIFFER:
            height, width, first_height, first_width = facts.shape
            return (
                f"The image is {height} x {width}, but the record's first is {first_height} x "
                f"{first_width}, so no one Geometry tells of both. Leave the Geometry out, or pass "
                'on_mismatch="skip".'
            )
    return None


def default_cure(spec: Image) -> str:
    """How to keep a record that has no image."""
    if isinstance(spec, FloatImage):
        return 'read Image(size, channels=4, resample="none", default=0), and view it as float32'
    needs = ("" if spec.size else "a size and ") + ("" if spec.channels else "channels= and ")
    return f"give the spec {needs}default=0, the level that fills it"


def _shapes_differ(shape: list[int], first: list[int], column: Column) -> str:
    text = (
        f"Its shape is {format_shape(shape)}, but an earlier one in the batch is "
        f"{format_shape(first)}. Give the spec "
    )
    if shape[2] != first[2]:
        return f"{text}channels={max(shape[2], first[2])}."
    return (
        f"{text}a size or a pad= value{'' if column.sequence else ', or use batch_size=1'}."
        f"{_for_masks(column.spec)}"
    )


def _for_masks(spec: Image) -> str:
    """What must go with any advice to resize."""
    if spec.channels not in (1, None) or spec.resample == "nearest" or isinstance(spec, FloatImage):
        return ""
    return ' To resize masks, pass resample="nearest", which keeps their classes.'


def _not_an_image(value: bytes, size: int, output: str, adviser: Adviser) -> str:
    encoding = contents.encoding_of(value)
    if encoding == "TIFF" and (stored := adviser.first(Fixed("bytes"))):
        return (
            "The value is a TIFF file, which Image does not read. Convert it to JPEG or "
            f"PNG, or read it with {stored} and decode it in a map:\n"
            "  decode = lambda value: np.asarray(PIL.Image.open(io.BytesIO(value)))\n"
            f"  reader.map(lambda batch: [decode(value) for value in batch[{output}]])\n"
            f"{SKIP_ADVICE}"
        )
    if tensors := contents.tensor_specs(value):
        return f"The value is a TensorProto, not an image file. {adviser.use(*tensors)}"
    if encoding:
        return f"The value is {encoding} data, not an image file. {adviser.use(Fixed('bytes'))}"
    return (
        f"The value is not an image file. It has {size:,} bytes, and starts with "
        f"{value[:12]!r}.\n"
        f'If it holds bare pixels, use Raw("uint8", (height, width, channels)).\n{SKIP_ADVICE}'
    )
