"""Carries requests and replies between a parent and a worker, which take turns.

Each request comes with a block of shared memory, for whichever of the two messages is large.
"""

import array
import itertools
import pickle
import socket
import struct
from collections.abc import Sequence
from time import sleep
from typing import Any, NamedTuple

import numpy as np

from headrace.core.chunks.landing import Allocator
from headrace.core.recycling import Recycler
from headrace.runtime.processes.blocks import Block, Bytes
from headrace.runtime.processes.protocol import Load, Parcel, Reply, Run, Snapshot

_SMALL_BYTES = 60_000
"""A message of this size fits in the socket, so that neither side waits for the other."""

_MOST_LENT = 6
"""While elements hold this many of a worker's blocks, further ones are copied out."""

_LEAST_LENT_SHARE = 1 / 16
"""A smaller part of a block is copied out, since it would pin the rest."""

_PATIENCE_PER_BYTE = 1e-11
"""Seconds to wait for a block to come free: a small part of what a new one would take."""

_RECYCLED_BYTES = 64 * 1024 * 1024
_LENGTH = struct.Struct("I")
_DESCRIPTOR = struct.Struct("i")


class _Head(NamedTuple):
    message: Any
    """Without its parcel."""

    sizes: list[int]
    offsets: list[int] | None
    """Where the parcel lies in the block. With none, it follows the head."""

    blocks: Sequence[int] = ()
    """The numbers of the parent's blocks, the one sent along first. A snapshot has none."""

    def parts(self, whole: Bytes) -> list[Bytes]:
        places = zip(self.offsets or (), self.sizes, strict=True)
        return [whole[offset : offset + size] for offset, size in places]

    @property
    def extent(self) -> int:
        return max(map(sum, zip(self.offsets or (), self.sizes, strict=True)))


def _as_bytes(parcel: Parcel) -> list[Bytes]:
    return [np.frombuffer(buffer, np.uint8) for buffer in parcel]


def _written(buffers: list[Bytes], block: Block | None) -> list[int] | None:
    large = sum([buffer.size for buffer in buffers]) > _SMALL_BYTES
    return block.write(buffers) if block and large else None


class _End:
    def __init__(self, descriptor: int) -> None:
        """It takes over the descriptor, which is one of a pair of sockets."""
        self._socket = socket.socket(fileno=descriptor)
        self._socket.setblocking(True)  # Whatever `socket.setdefaulttimeout` says.
        self._unread = memoryview(b"")
        self._recycler = Recycler(_RECYCLED_BYTES)

    def close(self) -> None:
        self._socket.close()

    def _send(
        self,
        message: Load | Run | Reply,
        buffers: list[Bytes],
        offsets: list[int] | None,
        block: Block | None = None,
        blocks: Sequence[int] = (),
    ) -> None:
        sizes = [buffer.size for buffer in buffers]
        head = pickle.dumps(_Head(message._replace(parcel=()), sizes, offsets, blocks))
        first: list[Any] = [_LENGTH.pack(len(head)), head]
        later: list[Any] = [] if offsets else buffers
        if sum(sizes) <= _SMALL_BYTES:
            first, later = first + later, []
        sent: Any = memoryview(b"".join(first))
        passed = [array.array("i", [block.descriptor])] if block else []
        rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, descriptors) for descriptors in passed]
        for rest in sent[self._socket.sendmsg([sent], rights) :], *later:
            if rest.nbytes:
                self._socket.sendall(rest)

    def _receive(self) -> tuple[_Head, Block | None]:
        """Raises `EOFError` or `ConnectionError` if the other end is gone."""
        data, rights, _, _ = self._socket.recvmsg(
            2 * _SMALL_BYTES,
            socket.CMSG_LEN(_DESCRIPTOR.size),
            getattr(socket, "MSG_CMSG_CLOEXEC", 0),
        )
        blocks = [Block(*_DESCRIPTOR.unpack(passed)) for *_, passed in rights if passed]
        self._unread = memoryview(data)
        (length,) = _LENGTH.unpack(self._read(_LENGTH.size))
        return pickle.loads(self._read(length)), next(iter(blocks), None)

    def _read(self, size: int) -> Any:
        buffer = np.empty(size, np.uint8)  # Aligned for any dtype, and not cleared first.
        known, self._unread = self._unread[:size], self._unread[size:]
        buffer.data[: known.nbytes] = known
        rest = buffer.data[known.nbytes :]
        while rest.nbytes:
            if not (count := self._socket.recv_into(rest, 0, socket.MSG_WAITALL)):
                raise EOFError
            rest = rest[count:]
        return buffer


class ParentEnd(_End):
    def __init__(self, descriptor: int) -> None:
        super().__init__(descriptor)
        self._blocks: dict[int, Block] = {}
        self._numbers = itertools.count()

    def ask(self, request: Load | Run) -> Reply:
        buffers, block = _as_bytes(request.parcel), None
        if isinstance(request.parcel, Snapshot):
            shared, offsets = request.parcel.shared(lambda: _share(buffers))
            self._send(request, buffers, offsets, shared)
        else:
            numbers, block = self._free_block()
            self._send(request, buffers, _written(buffers, block), block, numbers)
        head, _ = self._receive()
        parcel = self._take(head, block) if block and head.offsets else map(self._read, head.sizes)
        reply: Reply = head.message._replace(parcel=list(parcel))
        return reply

    def release_memory(self) -> bool:
        """Only between a reply and the next request. Tells whether the worker may hold any."""
        blocks, self._blocks = self._blocks, {}
        self._recycler = Recycler(_RECYCLED_BYTES)
        for block in blocks.values():
            block.retire()
        return bool(blocks)

    def hang_up(self) -> None:
        self._socket.shutdown(socket.SHUT_WR)

    def _free_block(self) -> tuple[list[int], Block | None]:
        """A block that no element is a view of, and what `_Head.blocks` is to be."""
        if self._blocks and all(block.lent for block in self._blocks.values()):
            # A loop drops an element just after it gets the next, which is what set this off.
            sleep(min(block.size for block in self._blocks.values()) * _PATIENCE_PER_BYTE)
        # A fork may retire a block at any moment, which ends its loan.
        states = [(n, block.lent, block.retired) for n, block in self._blocks.items()]
        self._blocks = {n: self._blocks[n] for n, _, retired in states if not retired}
        number = next((n for n, lent, retired in states if not lent and not retired), None)
        if number is None:
            if (block := Block.new()) is None:
                return [], None
            self._blocks[number := next(self._numbers)] = block
        self._blocks[number].clear()
        return [number, *self._blocks], self._blocks[number]

    def _take(self, head: _Head, block: Block) -> list[Bytes]:
        whole = block.view(head.extent)
        spare = sum([other.lent for other in self._blocks.values()]) < _MOST_LENT
        loan = block.lend() if spare else None
        if loan is None:
            return list(map(self._recycler.copy, head.parts(whole)))
        least = whole.size * _LEAST_LENT_SHARE
        return [part if part.size >= least else part.copy() for part in head.parts(loan)]


def _share(buffers: list[Bytes]) -> tuple[Block | None, list[int] | None]:
    offsets = _written(buffers, block := Block.new())
    return block if offsets else None, offsets


class WorkerEnd(_End):
    def __init__(self, descriptor: int) -> None:
        super().__init__(descriptor)
        self._blocks: dict[int, Block] = {}  # Kept, since mapping one costs as much as filling it.
        self._block: Block | None = None

    def receive(self) -> tuple[Load | Run, Allocator]:
        """A request, and where to make arrays for its reply."""
        head, block = self._receive()
        self._block = None
        if block and head.blocks:
            known = {head.blocks[0]: block} | self._blocks
            self._blocks = {number: known[number] for number in head.blocks if number in known}
            self._block = known[head.blocks[0]]
        if not head.offsets:
            parcel = list(map(self._read, head.sizes))
        elif self._block:
            parcel = list(map(self._recycler.copy, head.parts(self._block.view(head.extent))))
        elif block:
            parcel = head.parts(block.private_view())
        else:
            raise EOFError  # It has run out of descriptors, which its successor will not have.
        empty: Any = self._block.empty if self._block else np.empty
        return head.message._replace(parcel=parcel), empty

    def send(self, reply: Reply) -> None:
        buffers, block, self._block = _as_bytes(reply.parcel), self._block, None
        offsets = _written(buffers, block)
        if block:
            block.clear()
        self._send(reply, buffers, offsets)

    def release_memory(self) -> None:
        """Any thread may call it, at any time."""
        self._blocks = {}
        self._recycler = Recycler(_RECYCLED_BYTES)
