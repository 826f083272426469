"""What a Writer remembers of each key, so that later records agree with earlier ones."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from fastrec._schema.dtypes import Array, Kind
from fastrec._schema.rounding import SAMPLE_SIZE, check_distinct, check_whole_part
from fastrec._write.agreement import Written, refusal


class KeyHistory:
    """Each key's kind of list, and its first floats. Threads may share it."""

    def __init__(self) -> None:
        # The kinds of the features that need no more sampling. The core's DictEncoder reads it.
        self.settled: dict[bytes, Kind] = {}
        self.kinds: dict[tuple[bytes, bool], Kind] = {}  # Feature lists have keys of their own.
        self._samples: dict[str, Array] = {}  # By output.

    def holds_floats(self, feature: Written) -> bool:
        return self.kinds.get(_key_of(feature)) == Kind.FLOAT

    def add(self, features: list[Written], unrounded: Mapping[str, Array]) -> None:
        """Raises if the features disagree with earlier ones, and then remembers nothing of them.

        `unrounded` has the numbers that were given for each output that is stored as float32.
        """
        samples = {name: self._checked_sample(name, given) for name, given in unrounded.items()}
        features = [each for each in features if len(each.lists.values)]  # Empty fits any kind.
        kinds: dict[tuple[bytes, bool], Kind] = {}
        for feature in features:
            own = _key_of(feature)
            _check_kind(feature, kinds.setdefault(own, self.kinds.get(own, feature.lists.kind)))
        self._samples.update(samples)
        for feature in features:
            key, is_feature_list = _key_of(feature)
            kind = self.kinds.setdefault((key, is_feature_list), feature.lists.kind)
            _check_kind(feature, kind)  # Again, since another thread may have come first.
            sample = samples.get(feature.output)
            if not is_feature_list and (sample is None or len(sample) == SAMPLE_SIZE):
                self.settled[key] = kind

    def _checked_sample(self, name: str, given: Array) -> Array:
        sample = self._samples.get(name, np.empty(0))
        try:
            if given.dtype != np.float32:
                check_whole_part(given)
                if len(given) > SAMPLE_SIZE:  # Its first ones may be all padding.
                    check_distinct(given[-SAMPLE_SIZE:])
            if len(sample) < SAMPLE_SIZE:
                sample = np.concatenate([sample, given[: SAMPLE_SIZE - len(sample)]])
                check_distinct(sample)
        except ValueError as error:
            raise refusal(
                name,
                f"{error}. To keep every digit, pass integers with no spec of floats, or give the "
                'Writer a schema of all outputs, with fastrec.Raw("float64", shape) for this one. '
                "A single number's shape is (). If rounding is meant, pass numpy.float32(values).",
            ) from None
        return sample


def _key_of(feature: Written) -> tuple[bytes, bool]:
    return feature.lists.key, feature.lists.timestep_splits is not None


def _check_kind(feature: Written, earlier: Kind) -> None:
    if (kind := feature.lists.kind) != earlier:
        raise refusal(
            feature.output,
            f"it is {kind.list_name} here, but {earlier.list_name} in an earlier record, and no "
            "spec reads both. Give its values one type (1.0 for 1 among floats), or give the "
            "Writer a schema.",
        )
