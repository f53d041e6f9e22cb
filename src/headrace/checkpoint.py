"""The stored form of an iterator's state, and the checks that it fits the plan and its files.

A checkpoint is a dict of `format`, `version`, `payload` and `checksum`. The payload is MessagePack,
and the checksum is its CRC-32. A checkpoint file is that dict as MessagePack.
"""

import os
import zlib
from collections.abc import Mapping
from contextlib import suppress
from itertools import zip_longest
from typing import Any

from headrace.core.codec import Encoder, decode
from headrace.core.errors import DataLossError, FailedPreconditionError, InvalidArgumentError
from headrace.core.fingerprint import decisive_stages, digest, last_stage
from headrace.core.node import Node
from headrace.core.run import Run
from headrace.core.scope import Scope
from headrace.core.seeds import Draw
from headrace.core.stage import Stage
from headrace.formats import files
from headrace.ops.files import refuse_changed_file
from headrace.ops.ranks.resuming import deals, fitted
from headrace.optimize import open_rewritten
from headrace.runtime.fanout import map_at_once

FORMAT = "headrace iterator"
VERSION = 1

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
    pairs = zip(names, map_at_once(files.content_digest, names), strict=True)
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
        "draws": encoder.encode([tuple(draws[random]) for random in plan.random_stages]),
        "state": stage.save(encoder),
    }
    payload = msgpack.packb(content)
    return {
        "format": FORMAT,
        "version": VERSION,
        "payload": payload,
        "checksum": zlib.crc32(payload),
    }


def reopen(plan: Node, checkpoint: Any, allow_pickle: bool) -> Stage:
    """Opens the plan at the saved place. If that is refused, nothing has changed."""
    content = _verified(checkpoint)
    _refuse_other_plan(plan, content["plan"])
    _refuse_other_files(plan, content["files"])
    saved = [Draw(*draw) for draw in decode(content["draws"], allow_pickle)]
    draws = dict(zip(plan.random_stages, saved, strict=True))
    state = decode(content["state"], allow_pickle)
    plan, state = fitted(plan, state, decode(content["ranks"], False), content["adjustable"])
    stage = open_rewritten(plan, Scope(draws, Run(plan.merged_options())))
    try:
        stage.restore(state)
    except BaseException:
        stage.close()
        raise
    for random, draw in draws.items():
        random.resume(draw)
    return stage


def _verified(checkpoint: Any) -> Any:
    import msgpack

    if not isinstance(checkpoint, Mapping) or checkpoint.get("format") != FORMAT:
        raise InvalidArgumentError(f"This is not an iterator's checkpoint: {checkpoint!r:.80}")
    if checkpoint.get("version") != VERSION:
        raise FailedPreconditionError(
            f"The checkpoint has format version {checkpoint.get('version')!r}, but this Headrace "
            f"reads up to version {VERSION}. Upgrade Headrace."
        )
    payload = checkpoint.get("payload")
    if not isinstance(payload, bytes) or zlib.crc32(payload) != checkpoint.get("checksum"):
        raise DataLossError("The checkpoint is damaged: its checksum is wrong.")
    return msgpack.unpackb(payload)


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
            detail = f"{name} was not in this place" if name else f"some came after {names[-1]}"
            raise FailedPreconditionError(
                f"The checkpoint was saved from other files ({len(entries)} then, {len(names)} "
                f"now): {detail}."
            )
    pairs = list(zip(names, entries, strict=True))
    map_at_once(lambda pair: refuse_changed_file(pair[0], pair[1][_NAME_DIGEST:]), pairs)


def write(checkpoint: dict[str, Any], path: str | os.PathLike[str]) -> None:
    """Replaces a local file in one step, so that a kill leaves the old one or the new one."""
    import msgpack

    target = os.path.realpath(files.as_name(path))
    temporary = f"{target}.{os.urandom(6).hex()}.tmp"
    try:
        with files.open_file(temporary, "wb") as file:
            file.write(msgpack.packb(checkpoint))
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    except BaseException:
        with suppress(OSError):
            os.remove(temporary)
        raise


def read(path: str | os.PathLike[str]) -> Any:
    import msgpack

    name = files.as_name(path)
    with files.open_file(name) as file:
        data = file.read()
    try:
        return msgpack.unpackb(data)
    except (ValueError, msgpack.UnpackException):
        raise DataLossError(f"{name} is damaged, or is not an iterator's checkpoint.") from None
