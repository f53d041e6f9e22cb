"""HTTP, on fsspec's session and with its settings.

fsspec's own files take any answer for the range that they asked for, lose what arrived before a
connection dropped, and report every failure to connect as a missing file.
"""

import asyncio
import re
from collections.abc import Coroutine
from concurrent.futures import CancelledError, Future
from typing import Any, TypeVar

from headrace.formats.remote.store import AccessError, Pieces, RemoteError, Store

_PIECE_BYTES = 2 * 1024 * 1024
_SILENCE_SECONDS = 60
_WORTH_A_RETRY = (408, 425, 429)
_NOTHING_TO_READ = 2**63

_T = TypeVar("_T")


class WebStore(Store):
    def __init__(self, name: str, system: Any, path: str) -> None:
        super().__init__(name, system, path)
        self._waiting: set[Future[Any]] = set()

    def close(self) -> None:
        super().close()
        for future in list(self._waiting):
            future.cancel()

    def _run(self, work: Coroutine[Any, Any, _T]) -> _T:
        future = asyncio.run_coroutine_threadsafe(work, self._system.loop)
        self._waiting.add(future)
        try:
            if self._closed.is_set():
                future.cancel()
            return future.result()
        except CancelledError:
            raise RemoteError(f"{self.name} was closed.") from None
        finally:
            self._waiting.discard(future)
            future.cancel()

    def _request(self, start: int, stop: int) -> Pieces:
        response = self._run(self._get(start, stop))
        try:
            position = self._accept(response, start)
            while position < stop:
                piece = self._run(_receive(response, min(stop - position, _PIECE_BYTES)))
                if not piece:
                    break
                if position + len(piece) > start:
                    yield piece[max(start - position, 0) :]
                position += len(piece)
        finally:
            self._system.loop.call_soon_threadsafe(response.release)

    async def _get(self, start: int, stop: int) -> Any:
        import aiohttp
        import yarl

        system, url = self._system, self._path
        options = {"auto_decompress": False} | system.kwargs
        if "timeout" not in system.client_kwargs:
            patience = {"sock_connect": _SILENCE_SECONDS, "sock_read": _SILENCE_SECONDS}
            options.setdefault("timeout", aiohttp.ClientTimeout(**patience))
        wanted = {"Range": f"bytes={start}-{stop - 1}", "Accept-Encoding": "identity"}
        options["headers"] = {**options.get("headers", {}), **wanted}
        # Escaping an escaped URL again would break its signature.
        escaped = system.encoded or ("%" in url and url.isascii() and " " not in url)
        session = await system.set_session()
        return await session.get(yarl.URL(url, encoded=escaped), **options)

    def _accept(self, response: Any, start: int) -> int:
        """Checks an answer's status and headers, and gives the offset of its first byte."""
        status, headers = response.status, response.headers
        if status == 200:
            self._identify(response.content_length, headers)
            self.ranged = False
            self.marks_end = "Content-Length" in headers or "Transfer-Encoding" in headers
            return 0
        if status == 416 and not start:  # An empty file has no byte 0.
            self._identify(0, headers)
            return _NOTHING_TO_READ
        span = re.fullmatch(r"bytes (\d+)-\d+/(\d+)", headers.get("Content-Range", ""))
        if status == 206 and span and int(span[1]) <= start:
            self._identify(int(span[2]), headers)
            return int(span[1])
        if status == 416:
            self._identify(start, headers)  # The file has shrunk.
        problem = f"the server answered {status} {response.reason}"
        if status in (404, 410):
            raise FileNotFoundError
        if status >= 500 or status in _WORTH_A_RETRY:
            raise ConnectionError(problem)
        kind = AccessError if status in (401, 403) else RemoteError
        raise kind(f"Cannot read {self.name}: {problem}.")


async def _receive(response: Any, count: int) -> bytes:
    """Up to `count` bytes. What came before a failure is returned, and the next call raises."""
    parts: list[bytes] = []
    try:
        while count and (part := await response.content.read(count)):
            parts.append(part)
            count -= len(part)
    except Exception:
        if not parts:
            raise
    return b"".join(parts)
