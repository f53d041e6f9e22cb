"""The stored form of an iterator's state, and the checks that it fits the plan and its files.

A checkpoint is a dict of `format`, `version`, `payload` and `checksum`. The payload is MessagePack,
and the checksum is its CRC-32. A checkpoint file has the same parts, behind a header.
"""

import os
import struct
from collections.abc import Mapping
from contextlib import ExitStack
from itertools import zip_longest
from numbers import Integral
from operator import index
from reprlib import repr as _brief
from typing import Any

from isal.isal_zlib import crc32

from headrace.core.codec import Encoder, decode, newer_version, reading, unpacked
from headrace.core.errors import DataLossError, FailedPreconditionError, InvalidArgumentError
from headrace.core.fingerprint import decisive_stages, digest, last_stage
from headrace.core.node import Node
from headrace.core.run import Run
from headrace.core.scope import Scope
from headrace.core.seeds import Draw
from headrace.core.stage import Stage
from headrace.formats import files
from headrace.formats.digests import refuse_change
from headrace.formats.drafts import draft_of
from headrace.ops.cache import stores_of
from headrace.ops.image_folder import folders_of
from headrace.ops.ranks.resuming import deals, fitted
from headrace.optimize import open_rewritten

FORMAT = "headrace iterator"
VERSION = 1

_MAGIC = b"HRSTATE\0"
_HEADER = struct.Struct("<8sII")  # Magic, version, checksum.
_STAGE_DIGEST = 3
_NAME_DIGEST = 4
_CONTENT_DIGEST = 8


def _stage_digests(plan: Node) -> list[tuple[Node, bytes]]:
    return [(node, digest(text, _STAGE_DIGEST)) for node, text in decisive_stages(plan)]


def _input_files(plan: Node) -> list[str]:
    return [name for node in plan.walk() for name in node.files]


def _split(data: bytes, size: int) -> list[bytes]:
    return [data[start : start + size] for start in range(0, len(data), size)]


def file_digests(plan: Node) -> bytes:
    """The name and the content of each file that the plan names, in a few bytes."""
    names = _input_files(plan)
    pairs = zip(names, files.content_digests(names), strict=True)
    return b"".join(digest(name, _NAME_DIGEST) + content for name, content in pairs)


def capture(plan: Node, stage: Stage, digests: bytes, allow_pickle: bool) -> dict[str, Any]:
    import msgpack

    encoder = Encoder(allow_pickle)
    draws = stage.context.scope.draws
    content = {
        "plan": b"".join(mark for _, mark in _stage_digests(plan)),
        "adjustable": last_stage(plan).adjustable(),
        "ranks": encoder.encode(list(map(tuple, deals(stage.node)))),
        "files": digests,
        "folders": [folder.marks for folder in folders_of(plan)],
        "draws": encoder.encode([tuple(draws[random]) for random in plan.random_stages]),
        "state": stage.save(encoder),
        "parts": encoder.parts,
    }
    payload = msgpack.packb(content)
    return {
        "format": FORMAT,
        "version": VERSION,
        "payload": payload,
        "checksum": crc32(payload),
    }


def reopen(plan: Node, checkpoint: Any, allow_pickle: bool) -> Stage:
    """Opens the plan at the saved place. If that is refused, nothing has changed."""
    payload = _verified(checkpoint)
    with reading("The checkpoint"), ExitStack() as undoing:
        content = unpacked(payload)
        for folder, marks in zip(folders_of(plan), content["folders"], strict=False):
            folder.refuse_change(marks)
        _refuse_other_plan(plan, content["plan"])
        _refuse_other_files(plan, content["files"])
        saved = [Draw(*map(index, draw)) for draw in decode(content["draws"], False)]
        draws = dict(zip(plan.random_stages, saved, strict=True))
        state = decode(content["state"], allow_pickle, content["parts"])
        plan, state = fitted(plan, state, decode(content["ranks"], False), content["adjustable"])
        for store in stores_of(plan):
            undoing.callback(setattr, store, "filled", store.filled)
        stage = open_rewritten(plan, Scope(draws, Run(plan.merged_options())))
        undoing.callback(stage.close)
        stage.restore(state)
        undoing.pop_all()
    for random, draw in draws.items():
        random.resume(draw)
    return stage


def _verified(checkpoint: Any) -> bytes:
    if not isinstance(checkpoint, Mapping) or not _has(checkpoint, "format", FORMAT):
        raise InvalidArgumentError(f"This is not an iterator's checkpoint: {_brief(checkpoint)}")
    if not _has(checkpoint, "version", VERSION):
        raise newer_version("The checkpoint", _brief(checkpoint.get("version")), VERSION)
    payload = checkpoint.get("payload")
    if not isinstance(payload, bytes) or not _has(checkpoint, "checksum", crc32(payload)):
        raise DataLossError("The checkpoint is damaged: its checksum is wrong.")
    return payload


def _has(checkpoint: Mapping[str, Any], key: str, expected: str | int) -> bool:
    found = checkpoint.get(key)
    return isinstance(found, str | Integral) and found == expected


def _refuse_other_plan(plan: Node, saved: bytes) -> None:
    stages = _stage_digests(plan)
    marks = _split(saved, _STAGE_DIGEST)
    # From the source down, so that a stage that was added is the first to differ.
    for current, mark in zip_longest(reversed(stages), reversed(marks)):
        if current is None:
            problem = f"that had more stages after {stages[0][0]}"
        elif current[1] != mark:
            arguments = current[0].arguments()
            problem = f"that had no stage {current[0]}" + (
                f" with {arguments}" if arguments else ""
            )
        else:
            continue
        raise FailedPreconditionError(f"The checkpoint is of another plan, {problem:.500}.")


def _refuse_other_files(plan: Node, saved: bytes) -> None:
    names, entries = _input_files(plan), _split(saved, _NAME_DIGEST + _CONTENT_DIGEST)
    for name, entry in zip_longest(names, entries):
        if name is None or entry is None or entry[:_NAME_DIGEST] != digest(name, _NAME_DIGEST):
            detail = f"{name} was not in this place" if name else "some are left out"
            raise FailedPreconditionError(
                f"The checkpoint was saved from other files ({len(entries)} then, {len(names)} "
                f"now): {detail}."
            )
    for name, entry, found in zip(names, entries, files.content_digests(names), strict=True):
        refuse_change(name, entry[_NAME_DIGEST:], found)


def write(checkpoint: dict[str, Any], path: str | os.PathLike[str]) -> None:
    """Replaces a file in one step, so that a kill leaves the old one or the new one."""
    with draft_of(files.as_name(path), durable=True) as file:
        file.write(_HEADER.pack(_MAGIC, checkpoint["version"], checkpoint["checksum"]))
        file.write(checkpoint["payload"])


def read(path: str | os.PathLike[str]) -> dict[str, Any]:
    name = files.as_name(path)
    with files.open_file(name) as file:
        size = files.size_of(file) - _HEADER.size
        header = file.read(_HEADER.size)
        if size < 0 or not header.startswith(_MAGIC):
            raise DataLossError(f"{name} is damaged, or is not an iterator's checkpoint.")
        _, version, checksum = _HEADER.unpack(header)
        payload = file.read(size)
    return {"format": FORMAT, "version": version, "payload": payload, "checksum": checksum}
