import numpy as np
import pytest

from fastrec import Ragged

FLAT = Ragged(np.arange(1, 7), np.array([0, 2, 2, 5, 6]))
NESTED = Ragged(FLAT, np.array([0, 1, 1, 3, 4]))
PICKS = [slice(1, 3), slice(3, 1), slice(9, None), slice(None, None, -2), [3, -4, 3], []]


@pytest.mark.parametrize("ragged", [FLAT, NESTED])
@pytest.mark.parametrize("which", [*PICKS, np.array([True, True, False, True])], ids=str)
def test_rows_are_picked_as_numpy_picks(ragged, which):
    expected = [ragged.tolist()[row] for row in np.arange(4)[which]]
    assert ragged[which].tolist() == expected and ragged[which].row_splits[0] == 0
    assert ragged[which].lengths().tolist() == list(map(len, expected))
    assert len(ragged[which].to_padded(0)) == len(expected)


@pytest.mark.parametrize("which", [4, [4], [True], [[0]], [0.5]], ids=str)
def test_bad_indices(which):
    with pytest.raises(IndexError):
        FLAT[which]


def test_padding():
    assert FLAT.to_padded(-1).tolist() == [[1, 2, -1], [-1] * 3, [3, 4, 5], [6, -1, -1]]
    assert NESTED[2:].to_padded(0).tolist() == [[[0] * 3, [3, 4, 5]], [[6, 0, 0], [0] * 3]]
    words = Ragged(np.array([b"a"], object), np.array([0, 0, 1]))
    assert words.to_padded(b"").tolist() == [[b""], [b"a"]]
    with pytest.raises(ValueError, match="cannot pad with 0.5"):
        FLAT.to_padded(0.5)
