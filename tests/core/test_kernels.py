"""tests/native compares all kernels with their portable twins, under sanitizers."""

import random

import crc32c
import pytest
from support import run_python

from fastrec import _core

KERNELS = _core.supported_kernels()


@pytest.mark.parametrize("kernels", KERNELS, ids=lambda kernels: kernels.name)
def test_crc_agrees_with_the_crc32c_package_at_every_length_and_alignment(kernels):
    data = memoryview(random.Random(0).randbytes(70_000))
    cases = [(start, size) for start in range(64) for size in range(700)]
    cases += [(size % 64, size) for size in [*range(700, 7000), 65_536, 69_001]]
    for start, size in cases:
        piece = data[start : start + size]
        assert kernels.crc32c(piece) == crc32c.crc32c(piece), (start, size)


@pytest.mark.parametrize("kernels", KERNELS, ids=lambda kernels: kernels.name)
def test_each_kernel_can_be_chosen_and_reads_varints_of_every_size(kernels, path):
    code = """
        import sys, numpy as np, fastrec
        rng = np.random.default_rng(0)
        values = rng.integers(-2**63, 2**63, (50, 300)) >> rng.integers(0, 64, (50, 300))
        with fastrec.Writer(sys.argv[1]) as writer:
            writer.write_batch({"x": values})
        [batch] = fastrec.Reader(sys.argv[1], batch_size=50)
        print(fastrec._core.KERNELS, (batch["x"] == values).all())
    """
    assert run_python(code, path, FASTREC_KERNELS=kernels.name).stdout == f"{kernels.name} True\n"


def test_an_unknown_kernel_is_refused():
    done = run_python("import fastrec", check=False, FASTREC_KERNELS="mmx")
    assert "FASTREC_KERNELS must be one of" in done.stderr
