"""Lays out a set of features as the arrays that the parsing kernel reads."""

import math
from collections.abc import Mapping

import numpy as np

from headrace.formats.example.features import (
    BYTES,
    FLOAT,
    INT64,
    Feature,
    FixedLenFeature,
    kind_of,
)

# The columns of `FeatureTable.rows`. WIDTH is -1 for a variable feature, whose OFFSET is its
# number among those. A fixed feature's OFFSET is the sum of the widths before it, of its kind.
# KEY_HEAD is a key's first 8 bytes, and KEY_REST says where in `words` the others are.
KEY_HEAD, KEY_REST, KEY_LENGTH, KIND, WIDTH, OFFSET, HAS_DEFAULT, DEFAULT, SINGLE_TAGS = range(9)

MULTIPLIER = 0x2545F4914F6CDD1D
_WORD = 2**64 - 1


class FeatureTable:
    def __init__(self, features: Mapping[str, Feature]) -> None:
        self.features = features
        self.rows = np.zeros((len(features), SINGLE_TAGS + 1), np.int64)
        # An open-addressed hash table of row numbers, sparse enough that probes rarely collide.
        self.slots = np.full(1 << (8 * len(features)).bit_length(), -1, np.int64)
        self.widths = {BYTES: 0, FLOAT: 0, INT64: 0}
        self.variable_kinds: list[int] = []
        self.scalars: dict[int, dict[str, int]] = {FLOAT: {}, INT64: {}}
        """The offsets of the features that are one number, by kind and key."""

        self.rows[:, SINGLE_TAGS] = -(2**62)  # Matches nothing.
        words: list[int] = []
        defaults: list[int] = []
        for index, (key, feature) in enumerate(features.items()):
            row, kind, raw = self.rows[index], kind_of(feature.dtype), key.encode()
            row[[KEY_REST, KEY_LENGTH, KIND, DEFAULT]] = len(words), len(raw), kind, len(defaults)
            head, *rest = np.frombuffer(raw + bytes(-len(raw) % 8) or bytes(8), "<i8").tolist()
            row[KEY_HEAD] = head
            words += rest
            self._insert(index, head + len(raw), rest)
            if not isinstance(feature, FixedLenFeature):
                row[[WIDTH, OFFSET]] = -1, len(self.variable_kinds)
                self.variable_kinds.append(kind)
                continue
            width, default = math.prod(feature.shape), feature.default_value
            row[[WIDTH, OFFSET, HAS_DEFAULT]] = width, self.widths[kind], default is not None
            self.widths[kind] += width
            # The six bytes between the key and a lone packed number, were that of size 0.
            tags = bytes([0x12, 4, kind << 3 | 2, 2, 0x0A, 0])
            if not feature.shape and kind != BYTES:
                self.scalars[kind][key] = int(row[OFFSET])
            if width == 1 and kind != BYTES:
                row[SINGLE_TAGS] = int.from_bytes(tags, "little")
            if default is not None and kind != BYTES:
                defaults += default.ravel().view(np.uint32 if kind == FLOAT else np.int64).tolist()
        self.words = np.array(words, np.int64)
        self.defaults = np.array(defaults, np.int64)
        self.places = dict(zip(features, self.rows[:, [KIND, OFFSET, WIDTH]].tolist(), strict=True))

    def _insert(self, index: int, first: int, rest: list[int]) -> None:
        """Hashes as `wire.find_feature` does."""
        mixed = first * MULTIPLIER & _WORD
        for word in rest:
            mixed = (mixed + (mixed >> 32) + word) * MULTIPLIER & _WORD
        slot = mixed >> 32 ^ mixed >> 51
        while self.slots[slot % len(self.slots)] >= 0:
            slot += 1
        self.slots[slot % len(self.slots)] = index
