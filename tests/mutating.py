"""Edits stored data by its structure, which reaches further into a decoder than changing bytes."""

import copy
import pickle

import msgpack

import fuzzing

_NUMBERS = [-(2**63), -(2**31), -1, 0, 1, 2, 7, 2**24 + 1, 2**31, 2**40, 2**63 - 1, 2**64 - 1]
_OTHERS = [
    None,
    True,
    0.5,
    "",
    "|O",
    "|V0",
    "<U0",
    "(99999999,)f8",
    b"",
    [],
    {},
    ["tuple", 2**40, 0],
]


class _Trap:
    """Unpickling it fails the test, whatever is caught."""

    def __reduce__(self):
        return exec, ("raise SystemExit('unpickled')",)


_PICKLE = ["pickle", pickle.dumps(_Trap())]


def _slots(tree):
    """Yields each container of a tree with each of its keys."""
    for key in tree if isinstance(tree, dict) else range(len(tree)):
        yield tree, key
        if isinstance(tree[key], dict | list):
            yield from _slots(tree[key])


def mutate_packed(rng, packed):
    """MessagePack after edits of its bytes, or of the values that it stands for."""
    if rng.random() < 0.2:
        return fuzzing.mutate(rng, packed)
    root = [msgpack.unpackb(packed)]
    for _ in range(rng.choice([1, 1, 1, 2, 3])):
        slots = list(_slots(root))
        (holder, key), (other, other_key) = rng.choice(slots), rng.choice(slots)
        value = holder[key]
        if type(value) is int and rng.random() < 0.8:
            near = min(max(value + rng.randint(-3, 3), _NUMBERS[0]), _NUMBERS[-1])
            holder[key] = rng.choice([near, rng.choice(_NUMBERS)])
        elif type(value) is bytes and rng.random() < 0.8:
            holder[key] = fuzzing.mutate(rng, value)
        elif holder is not root and rng.random() < 0.2:
            del holder[key]
        else:
            choices = [other[other_key], rng.choice(_NUMBERS + _OTHERS), _PICKLE]
            holder[key] = copy.deepcopy(rng.choices(choices, [5, 4, 1])[0])
    return msgpack.packb(root[0])
