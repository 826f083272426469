"""Our own JPEG decoder against Pillow's libjpeg-turbo. tests/native/test_jpeg.cc goes further."""

import itertools
import zlib

import numpy as np
import pytest
from support import IDS, example, quietly, run_python, strings
from support.images import Pillow, encoded, photo, pixels_of, write_images

import fastrec
from fastrec import CenterCrop, Geometry, Image, Reader, SchemaError

NOISE = np.random.default_rng(0).integers(0, 256, (120, 200, 3), np.uint8)
PICTURES = [photo(301, 457), NOISE, np.vstack([NOISE[:20], np.zeros_like(NOISE)]), photo(3, 5)]
FILES = [
    encoded(picture, "JPEG", mode, subsampling=subsampling, **options)
    for picture, (mode, subsampling), options in itertools.product(
        PICTURES,
        [("RGB", 0), ("RGB", 1), ("RGB", 2), ("L", 0)],
        [
            {"quality": 20},
            {"quality": 100},
            {"quality": 80, "optimize": True},
            {"quality": 90, "restart_marker_rows": 1},
            {"quality": 60, "restart_marker_blocks": 3, "optimize": True},
            {"quality": 80, "progressive": True},
        ],
    )
]


def decoded(file):
    return fastrec.decode([example(image=strings(file))], {"image": Image()})["image"][0]


@pytest.mark.parametrize("threads", [1, 3])
def test_any_mix_of_sound_and_broken_files_equals_pillow(path, threads):
    files = [each for file in FILES for each in (file, file[: len(file) * 3 // 4])]
    schema = IDS | {"image": Image(pad=0), "at": Geometry("image")}
    reader = Reader(
        write_images(path, files), schema, shuffle=True, threads=threads, on_mismatch="skip"
    )
    seen = []
    with quietly():
        for batch in reader:
            for number, image, at in zip(batch["id"], batch["image"], batch["at"], strict=True):
                assert np.array_equal(image[: at[2], : at[3]], pixels_of(files[number])), number
                seen.append(number)
    assert sorted(seen) == list(range(0, len(files), 2))


def test_the_portable_kernels_equal_pillow(path):
    code = """
        import sys, zlib, fastrec
        for batch in fastrec.Reader(sys.argv[1], {"image": fastrec.Image()}, batch_size=1):
            print(zlib.crc32(batch["image"]))
    """
    done = run_python(code, write_images(path, FILES), FASTREC_KERNELS="portable")
    assert done.stdout.split() == [str(zlib.crc32(pixels_of(file))) for file in FILES]


def test_real_photographs_equal_pillow(samples):
    paths = sorted((samples.parent / "datasets/imagenet").glob("*.JPEG"))
    if not paths:
        pytest.skip("there are no photographs beside the samples")
    for file in map(type(samples).read_bytes, paths):
        assert np.array_equal(decoded(file), pixels_of(file))


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("zeros", [[12], [1, 3, 0, 2, 30, 0]])
def test_zeros_may_pad_the_intervals_between_restart_markers(progressive, zeros):
    clean = padded = encoded(NOISE, "JPEG", restart_marker_rows=1, progressive=progressive)
    for number, count in enumerate(zeros):
        marker = bytes([0xFF, 0xD0 + number])
        padded = padded.replace(marker, bytes(count) + marker, 1)
    assert np.array_equal(decoded(padded), pixels_of(clean))
    with pytest.raises(SchemaError, match="extraneous bytes"):
        decoded(clean.replace(b"\xff\xd1", b"pixels that went astray\xff\xd1", 1))


@pytest.mark.parametrize("subsampling", [0, 2])
@pytest.mark.parametrize("scans", [1, 2])
def test_a_window_of_a_coarse_progressive_file_is_part_of_the_whole(subsampling, scans):
    picture = Pillow.fromarray(NOISE[:40, :50]).resize((400, 320), Pillow.BICUBIC)
    parts = encoded(picture, "JPEG", progressive=True, subsampling=subsampling).split(b"\xff\xda")
    file = b"\xff\xda".join(parts[: 1 + scans]) + b"\xff\xd9"
    part = fastrec.decode_images(file, Image((160, 200), crop=CenterCrop(0.5)))
    assert np.array_equal(part, decoded(file)[80:240, 100:300])
