"""The Image spec that `inspect` offers for a feature, and what to know before taking it."""

from __future__ import annotations

from typing import NamedTuple

from fastrec import _core
from fastrec._base.text import count, listing
from fastrec._engine.image_survey import ImageSummary
from fastrec._schema.rare_images import RARE_FORMATS

_USUAL_SIZE = (224, 224)


class Offer(NamedTuple):
    spec: str | None  # Python to paste, or None if no spec reads these images.
    advice: list[str]


def offer_for(images: ImageSummary, is_feature_list: bool) -> Offer:
    if obstacle := _obstacle(images):
        return Offer(None, [f"{obstacle}: read the bytes, and decode them in reader.map(...)."])
    rare = [name for name in images.formats if name in RARE_FORMATS]  # Their sizes are not known.
    if not (images.heights or rare):
        return Offer(None, ["No header could be read. Check how these values were written."])
    arguments, advice = [], [f"{listing(rare)} values need Pillow."] if rare else []
    sized = bool(rare) or any(
        len(set(sides or ())) > 1 for sides in (images.heights, images.widths)
    )
    if sized:
        arguments.append(str(_USUAL_SIZE))
        differ = "may differ" if rare else "differ"
        advice.append(f"Their sizes {differ}, so this resizes them. Choose the size that you need.")
    masks = not rare and set(images.colours) == {"palette"}
    grey = not rare and all(colour.startswith("grey") for colour in images.colours)
    if masks or grey:
        arguments.append("channels=1")
    if 16 in images.depths:
        arguments.append('dtype="uint16"')
    if masks:
        arguments += ['resample="nearest"'] if sized else []
        advice.append("This gives palette indices, as masks need. channels=3 gives the colours.")
    elif sized and grey and "JPEG" not in images.formats:
        advice.append('If these are masks, add resample="nearest", which blends no classes.')
    if any(colour.endswith("alpha") for colour in images.colours):
        advice.append("This leaves out the alpha channel. One channel more keeps it.")
    if flaws(images):
        advice.append('Bad values are errors. on_mismatch="skip" leaves out their records.')
    spec = f"fastrec.Image({', '.join(arguments)})"
    if is_feature_list:
        advice.append("This needs one image in every step.")
        return Offer(f"fastrec.Sequence({spec})", advice)
    return Offer(spec if images.one_per_record else f"fastrec.Repeated({spec})", advice)


def flaws(images: ImageSummary) -> list[str]:
    """The values that no decoder would read, in words."""
    found = [
        (images.broken, count(images.broken, "broken header")),
        (images.not_images, f"{count(images.not_images, 'value')} of no image format"),
        (images.has_empty, "empty values"),
    ]
    return [words for present, words in found if present]


def _obstacle(images: ImageSummary) -> str | None:
    if others := [name for name in images.formats if name not in ("JPEG", "PNG", *RARE_FORMATS)]:
        return f"Image does not decode {listing(others, 'or')}"
    if 16 in images.depths and len(images.depths) > 1:
        return "No one dtype suits these depths"
    if images.most_pixels > _core.MOST_PIXELS:
        return f"Image decodes at most {_core.MOST_PIXELS:,} pixels"
    return None
